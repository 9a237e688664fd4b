// Covers the page when the server's heartbeat stops, so that stale values cannot be read as current values.
const TIMEOUT_MS = 2500;
const CHECK_INTERVAL_MS = 250;

export default {
  template: `<div v-if="isDisconnected" class="disconnected" :class="{ 'after-finish': finishNotice }" role="alert"><div>
    <b>{{ finishNotice ? "Finished" : "Connection lost" }}</b>
    <span v-if="finishNotice">{{ finishNotice }}</span>
    <span>rtdic has ended or does not answer. Nothing on this page is up to date.</span>
  </div></div>`,
  props: { finishNotice: String },
  data: () => ({ isDisconnected: false }),
  mounted() {
    this.elapsedMs = -TIMEOUT_MS; // The first timeout is doubled, because the socket is not connected yet.
    // Timer ticks are counted and the clock is not read. A browser that was suspended can then process
    // its queued heartbeats before the timeout expires.
    this.timer = setInterval(() => {
      this.elapsedMs += CHECK_INTERVAL_MS;
      this.isDisconnected = this.elapsedMs > TIMEOUT_MS;
    }, CHECK_INTERVAL_MS);
  },
  unmounted() {
    clearInterval(this.timer);
  },
  methods: {
    resetTimeout() {
      this.elapsedMs = 0;
      this.isDisconnected = false;
    },
  },
};
