// Presents the control key to the server: the one in the address, and the one stored from an earlier visit.
const STORAGE_NAME = "rtdic-control-key";
const readAddressKey = () => new URLSearchParams(location.hash.slice(1)).get("key");

export default {
  template: `<span hidden></span>`,
  async mounted() {
    this.addressKey = readAddressKey();
    // An address that is copied from the browser, or seen on its screen, must not give control.
    history.replaceState(null, "", location.pathname + location.search);
    // An address that differs only in its fragment does not load the page again.
    addEventListener("hashchange", () => readAddressKey() && location.reload());
    await this.$nextTick();
    this.$emit("keys", { address: this.addressKey, stored: localStorage.getItem(STORAGE_NAME) });
  },
  methods: {
    /** Only a key that the server has accepted is stored, so an old link does not replace a valid key. */
    storeKey() {
      localStorage.setItem(STORAGE_NAME, this.addressKey);
    },
  },
};
