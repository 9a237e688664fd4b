// Shows each camera's image with its histogram, saturated share and sharpness.
import { PacketPoller, releaseImages } from "viewport_packets";

const SATURATION_WARNING_SHARE = 0.005; // empirical

function drawImageToCanvas(canvas, image) {
  if (!canvas) return;
  canvas.width = image.width;
  canvas.height = image.height;
  canvas.getContext("2d").drawImage(image, 0, 0);
}

export default {
  template: `
    <div class="panel-row previews">
      <div v-for="(camera, index) in cameras" :key="index" class="card camera">
        <figure class="thumbnail"><canvas ref="thumbnails"></canvas><figcaption>Camera {{ index + 1 }}</figcaption></figure>
        <figure class="crop"><canvas ref="crops"></canvas><figcaption>Centre, 1:1</figcaption></figure>
        <div class="meters">
          <svg viewBox="0 0 64 1" preserveAspectRatio="none" role="img" aria-label="Histogram">
            <path :d="makeHistogramPath(camera.histogram, 0, 63)" fill="#7d8b9b" />
            <path :d="makeHistogramPath(camera.histogram, 63, 64)" fill="#ff4d6d" />
          </svg>
          <div class="meter-row dim small"><span>0</span><span>{{ camera.white_level }}</span></div>
          <div class="meter-row" :class="{ saturated: isSaturated(camera) }">
            <span class="dim">Saturated</span><b>{{ (100 * camera.saturated_share).toFixed(1) }} %</b>
          </div>
          <div class="meter-row"><span class="dim">Focus</span><b>{{ camera.sharpness.toFixed(3) }}</b></div>
          <div class="focus" title="Relative to the highest value so far. Click to reset."
            @click="maxSharpness[index] = camera.sharpness">
            <div :style="{ width: (100 * camera.sharpness) / (maxSharpness[index] || 1) + '%' }"></div>
          </div>
        </div>
      </div>
    </div>`,
  data: () => ({ cameras: [], maxSharpness: [0, 0] }),
  mounted() {
    this.poller = new PacketPoller(() => ({ view: "previews" }), this.showPacket);
  },
  unmounted() {
    this.poller.stop();
  },
  methods: {
    async showPacket(packet) {
      this.cameras = packet.cameras ?? [];
      await this.$nextTick();
      packet.cameras?.forEach(({ sharpness }, index) => {
        this.maxSharpness[index] = Math.max(this.maxSharpness[index], sharpness);
        drawImageToCanvas(this.$refs.thumbnails?.[index], packet[`image${index + 1}`]);
        drawImageToCanvas(this.$refs.crops?.[index], packet[`crop${index + 1}`]);
      });
      releaseImages(packet);
    },
    isSaturated(camera) {
      return camera.saturated_share > SATURATION_WARNING_SHARE;
    },
    /** Bar heights are square roots, so that a few saturated pixels are visible beside a dark background. */
    makeHistogramPath(shares, startBin, stopBin) {
      const maxShare = Math.max(...shares);
      const makeBar = (share, offset) => `M${startBin + offset} 1v${-Math.sqrt(share / maxShare)}h1V1z`;
      return shares.slice(startBin, stopBin).map(makeBar).join("");
    },
  },
};
