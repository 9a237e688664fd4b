// Draws an image or a 3D surface with a field on it, the colour bar, and the shapes of regions and gauges.
import {
  BACKGROUND_COLOUR,
  clamp,
  COLOUR_BAR_WIDTH,
  drawColourBar,
  drawLabel,
  formatNumber,
  getPaletteColour,
  PALETTE_SIZE,
} from "viewport_labels";
import { PacketPoller, releaseImages } from "viewport_packets";
import { ImageProjection, SurfaceProjection } from "viewport_projections";
import { Rasterizer } from "viewport_rasterizer";
import { drawShape, ShapeEditor } from "viewport_shapes";

const INVALID_COLOUR = "#ff4d6d";
const NO_VALUE_COLOUR = "#b8c2cc"; // for a valid point that lacks the displayed quantity
const STATUS_VALID = 0;
const MAX_CLICK_DISTANCE = 3; // px on the screen. A longer pointer motion is a drag.
const TOOLTIP_CLEARANCE = 340; // px. Nearer to the right edge, the tooltip is left of the pointer.
const ZOOM_STEP = 1.2;

/** Returns the index of the point nearest to (x, y), or -1 if none is within `maxDistance`. */
function findNearestPoint(coordinates, stride, x, y, maxDistance) {
  let nearestIndex = -1;
  let minSquaredDistance = maxDistance * maxDistance;
  for (let offset = 0; offset < coordinates.length; offset += stride) {
    const squaredDistance = (coordinates[offset] - x) ** 2 + (coordinates[offset + 1] - y) ** 2;
    if (squaredDistance < minSquaredDistance) {
      nearestIndex = offset / stride;
      minSquaredDistance = squaredDistance;
    }
  }
  return nearestIndex;
}

export default {
  template: `
    <div class="viewport" :class="{ stale: overlay }" :data-frame="frame">
      <canvas ref="canvas" tabindex="0" role="img" aria-label="The specimen" :style="{ cursor }"
        @pointerdown="handlePointerDown" @pointermove="handlePointerMove" @pointerup="handlePointerUp"
        @pointerleave="handlePointerLeave" @dblclick="handleDoubleClick" @wheel.prevent="handleWheel"
        @keydown="handleKeyDown" @contextmenu.prevent></canvas>
      <div v-if="isEmpty && !overlay" class="placeholder">{{ hasFailed ? "The picture cannot be loaded." : placeholder }}</div>
      <div v-if="hint && !isEmpty" class="hint">{{ hint }}</div>
      <div v-if="overlay" class="overlay" :class="{ neutral: !/^(Stale|No)/.test(overlay) }">{{ overlay }}</div>
      <div v-if="tooltip" class="tooltip" :style="tooltip.style"><b>{{ tooltip.value }}</b><span>{{ tooltip.location }}</span></div>
    </div>`,
  props: {
    query: Object, // the parameters of the packet request
    palette: Array,
    statusDescriptions: Array, // indexed by a point's status
    shapes: { type: Array, default: () => [] },
    limits: Array, // a fixed colour range, or null for the packet's range
    opacity: Number,
    relief: Number,
    selectedPoint: Number,
    editable: Boolean,
    tool: String, // the geometry that the pointer creates
    hint: String,
    overlay: String, // why the picture is not current
    placeholder: String, // the text while there is no picture
  },
  data: () => ({ isEmpty: true, hasFailed: false, frame: null, tooltip: null, cursor: "default" }),
  watch: {
    query(current, previous) {
      if (JSON.stringify(current) !== JSON.stringify(previous)) this.poller?.restart();
    },
    tool() {
      this.shapeEditor.newShape = null;
      if (this.tool) this.$refs.canvas.focus();
    },
  },
  mounted() {
    this.context = this.$refs.canvas.getContext("2d", { alpha: false });
    this.packet = {};
    this.imageProjection = new ImageProjection();
    this.surfaceProjection = new SurfaceProjection();
    this.nearestPointCache = new Map();
    this.rasterizer = new Rasterizer(this.palette);
    this.shapeEditor = new ShapeEditor(this.imageProjection, this.context, (...event) => this.$emit(...event));
    this.resizeObserver = new ResizeObserver(() => this.drawCanvas());
    this.resizeObserver.observe(this.$el);
    this.$watch(
      () => JSON.stringify([this.shapes, this.limits, this.opacity, this.relief, this.selectedPoint, this.editable]),
      this.requestRedraw,
    );
    this.poller = new PacketPoller(() => this.query, this.showPacket);
  },
  unmounted() {
    this.resizeObserver.disconnect();
    this.poller.stop();
  },
  methods: {
    showPacket(packet) {
      if (packet.mesh !== this.packet.mesh) this.nearestPointCache.clear();
      releaseImages(this.packet);
      this.packet = packet;
      this.frame = packet.frame;
      this.hasFailed = Boolean(packet.failed);
      this.isEmpty = !packet.image && !packet.values;
      this.drawCanvas();
      if (packet.is_static) this.$emit("displayed", packet.index);
    },
    requestRedraw() {
      this.animationRequest ||= requestAnimationFrame(() => this.drawCanvas());
    },
    resetView() {
      this.projection?.reset();
      this.requestRedraw();
    },
    downloadImage() {
      const link = document.createElement("a");
      link.href = this.$refs.canvas.toDataURL();
      link.download = `${this.query.quantity}-${this.frame}.png`;
      link.click();
    },
    getColourRange() {
      const [low, high] = this.limits ?? this.packet.range ?? [0, 0];
      const margin = high - low > 1e-6 ? 0 : 1e-3; // A constant field, as at the zero, needs a nonempty range.
      return [low - margin, high + margin];
    },
    emitColourRange() {
      const [low, high] = this.getColourRange();
      const decimals = clamp(2 - Math.floor(Math.log10(high - low)), 0, 12);
      this.$emit("range", { low: Number(low.toFixed(decimals)), high: Number(high.toFixed(decimals)) });
    },

    drawCanvas() {
      const { context, packet } = this;
      const { clientWidth: width, clientHeight: height } = this.$el;
      cancelAnimationFrame(this.animationRequest);
      this.animationRequest = undefined;
      if (width <= COLOUR_BAR_WIDTH || !height) return;
      const size = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
      if (context.canvas.width !== size.width || context.canvas.height !== size.height) Object.assign(context.canvas, size);
      context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
      context.fillStyle = BACKGROUND_COLOUR;
      context.fillRect(0, 0, width, height);
      this.projection = null;
      this.vertices = null;
      if (!this.isEmpty) {
        const fieldWidth = packet.values ? width - COLOUR_BAR_WIDTH : width;
        this.projection = packet.surface ? this.surfaceProjection : this.imageProjection;
        this.projection.updateTransform(fieldWidth, height, packet, this.relief);
        this.projection.drawBackground(context, packet);
        if (packet.values) this.drawField(fieldWidth, height);
        if (this.editable) this.shapeEditor.drawShapes(this.shapes);
        else this.drawGauges();
        if (packet.extremes) drawColourBar(context, width, height, this.palette, this.getColourRange(), packet);
      }
      this.updateTooltip();
    },
    drawField(width, height) {
      const { context, packet } = this;
      const [low, high] = this.getColourRange();
      const levels = packet.values.map((value) => (PALETTE_SIZE * (value - low)) / (high - low));
      this.vertices = this.projection.projectPoints(packet);
      const isCovered = this.rasterizer.drawCells(width, height, this.vertices, levels, packet.cells, Boolean(packet.surface));
      context.globalAlpha = packet.image ? this.opacity : 1;
      context.drawImage(this.rasterizer.canvas, 0, 0);
      context.globalAlpha = 1;
      const invalidCount = this.drawMarkers(levels, isCovered);
      if (this.selectedPoint != null) this.drawSelectedPoint();
      const frameText = packet.frame === undefined ? "" : `, frame ${packet.frame.toLocaleString("en")}`;
      drawLabel(context, packet.title + frameText, 10, 20, undefined, "left");
      if (invalidCount) drawLabel(context, `× ${invalidCount.toLocaleString("en")} invalid`, 10, 44, INVALID_COLOUR, "left");
    },
    /** Marks each point that is in no triangle: a square if valid, else a cross. Returns the number of crosses. */
    drawMarkers(levels, isCovered) {
      const { context, packet, vertices } = this;
      const radius = packet.surface ? 1.5 : clamp(0.22 * packet.step * this.projection.scale, 1, 5);
      const crosses = new Path2D();
      let invalidCount = 0;
      for (let index = 0; index < levels.length; index++) {
        if (isCovered[index]) continue;
        const x = vertices[3 * index], y = vertices[3 * index + 1];
        const hasValue = !Number.isNaN(levels[index]);
        if (hasValue || packet.status?.[index] === STATUS_VALID) {
          context.fillStyle = hasValue ? getPaletteColour(this.palette, levels[index]) : NO_VALUE_COLOUR;
          context.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
          continue;
        }
        invalidCount++;
        for (const dy of [radius, -radius]) {
          crosses.moveTo(x - radius, y - dy);
          crosses.lineTo(x + radius, y + dy);
        }
      }
      Object.assign(context, { strokeStyle: INVALID_COLOUR, lineWidth: 1.3, lineCap: "butt" });
      context.stroke(crosses);
      return invalidCount;
    },
    drawSelectedPoint() {
      const { context, vertices, selectedPoint } = this;
      context.beginPath();
      context.arc(vertices[3 * selectedPoint], vertices[3 * selectedPoint + 1], 6, 0, 2 * Math.PI);
      for (const [strokeStyle, lineWidth] of [["#000", 5], ["#f0e070", 2.5]]) {
        Object.assign(context, { strokeStyle, lineWidth });
        context.stroke();
      }
    },
    /** Gauges are defined in the reference image. Each of their vertices moves with the nearest point of the field. */
    drawGauges() {
      const { vertices, packet, projection, nearestPointCache } = this;
      const toScreen = ([x, y]) => {
        if (!vertices) return projection.toScreen([x, y]);
        const key = `${x} ${y}`;
        if (!nearestPointCache.has(key)) nearestPointCache.set(key, findNearestPoint(packet.points, 2, x, y, Infinity));
        const index = nearestPointCache.get(key);
        const scale = packet.surface ? 0 : projection.scale;
        return [
          vertices[3 * index] + scale * (x - packet.points[2 * index]),
          vertices[3 * index + 1] + scale * (y - packet.points[2 * index + 1]),
        ];
      };
      for (const shape of this.shapes) drawShape(this.context, shape, toScreen);
    },

    /** Returns the index of the field's point under the pointer, or -1. */
    findHoveredPoint() {
      if (!this.vertices || !this.pointerPosition) return -1;
      const maxDistance = this.packet.surface ? 14 : Math.max(this.packet.step * this.projection.scale, 6);
      return findNearestPoint(this.vertices, 3, ...this.pointerPosition, maxDistance);
    },
    updateTooltip() {
      const index = this.drag || this.tool ? -1 : this.findHoveredPoint();
      if (index < 0) {
        this.tooltip = null;
        return;
      }
      const { values, status, points, unit } = this.packet;
      const { clientWidth: width, clientHeight: height } = this.$el;
      const reason = status ? this.statusDescriptions[status[index]] : "it cannot be measured";
      const [x, y] = this.pointerPosition;
      const horizontalStyle = x < width - TOOLTIP_CLEARANCE ? { left: `${x + 16}px` } : { right: `${width - x + 16}px` };
      this.tooltip = {
        value: Number.isNaN(values[index]) ? `Invalid: ${reason}` : `${formatNumber(values[index])} ${unit}`,
        location: `at ${formatNumber(points[2 * index], 6)}, ${formatNumber(points[2 * index + 1], 6)} px`,
        style: { ...horizontalStyle, top: `${Math.min(y + 12, height - 52)}px` },
      };
    },
    getCursor() {
      if (this.tool) return "crosshair";
      if (this.editable && this.shapeEditor.findShape(this.shapes, this.pointerPosition)) return "move";
      return this.packet.surface ? "grab" : "default";
    },
    handlePointerDown(event) {
      if (!this.projection) return;
      this.pointerPosition = [event.offsetX, event.offsetY];
      event.target.setPointerCapture(event.pointerId);
      this.isEditingShape = false;
      if (this.editable && event.button === 0) {
        this.isEditingShape = this.shapeEditor.handlePointerDown(this.pointerPosition, this.tool, this.shapes);
      }
      this.drag = { distance: 0 };
      this.requestRedraw();
    },
    handlePointerMove(event) {
      if (!this.projection) return;
      const previousPosition = this.pointerPosition;
      this.pointerPosition = [event.offsetX, event.offsetY];
      if (this.drag && !this.isEditingShape) {
        const [dx, dy] = this.pointerPosition.map((value, axis) => value - previousPosition[axis]);
        this.drag.distance += Math.hypot(dx, dy);
        if (this.drag.distance > MAX_CLICK_DISTANCE) this.projection.dragBy(dx, dy);
      } else if (this.editable) {
        this.shapeEditor.handlePointerMove(this.pointerPosition, event.shiftKey);
      }
      this.cursor = this.getCursor();
      if (this.drag || this.shapeEditor.newShape) this.requestRedraw();
      else this.updateTooltip();
    },
    handlePointerUp() {
      const clickedIndex = this.drag?.distance <= MAX_CLICK_DISTANCE ? this.findHoveredPoint() : -1;
      if (this.isEditingShape) this.shapeEditor.handlePointerUp();
      else if (clickedIndex >= 0) this.$emit("selected", clickedIndex);
      this.drag = null;
      this.isEditingShape = false;
      this.requestRedraw();
    },
    handlePointerLeave() {
      this.pointerPosition = null;
      this.tooltip = null;
    },
    handleDoubleClick(event) {
      if (this.projection && this.editable && !this.tool) {
        this.shapeEditor.handleDoubleClick(this.shapes, [event.offsetX, event.offsetY]);
      }
    },
    handleWheel(event) {
      this.projection?.zoomBy(event.deltaY < 0 ? ZOOM_STEP : 1 / ZOOM_STEP, [event.offsetX, event.offsetY]);
      this.requestRedraw();
    },
    handleKeyDown(event) {
      if (this.editable) this.shapeEditor.handleKey(event.key);
      this.requestRedraw();
    },
  },
};
