// Maps a field's points to the screen: on an image that can be zoomed, or on a surface that can be rotated.
// Both classes have the same methods for the viewport. `projectPoints` returns x, y and depth for each point.
import { clamp, DIM_TEXT_COLOUR, drawLabel, formatNumber, getFont, getTickStep } from "viewport_labels";

const NO_SHIFT = [0, 0];
const IMAGE_MARGIN = 16; // px on the screen, for both sides together
const MAX_IMAGE_ZOOM = 64;
const MIN_SURFACE_ZOOM = 0.2;
const MAX_SURFACE_ZOOM = 20;
const DRAG_PIXELS_PER_RADIAN = 150;
const AXIS_COLOURS = ["#ff8f86", "#6fdd8b", "#79b8ff"];

/**
 * Returns `current` with estimates for its NaN positions, so that invalid points can be marked.
 * Such a point gets the displacement of a neighbour in its cell, or else keeps its `reference` position.
 */
function fillMissingPositions(current, reference, cells, axisCount) {
  const positions = current.slice();
  const hasPosition = (point) => !Number.isNaN(positions[axisCount * point]);
  for (const isReversed of [false, true]) {
    for (let step = 0; step < cells.length; step += 4) {
      const cellOffset = isReversed ? cells.length - 4 - step : step;
      let neighbour = -1;
      let hasMissingCorner = false;
      for (let offset = cellOffset; offset < cellOffset + 4; offset++) {
        if (cells[offset] < 0) continue;
        if (hasPosition(cells[offset])) neighbour = cells[offset];
        else hasMissingCorner = true;
      }
      if (!hasMissingCorner || neighbour < 0) continue;
      for (let offset = cellOffset; offset < cellOffset + 4; offset++) {
        if (cells[offset] < 0 || hasPosition(cells[offset])) continue;
        for (let axis = 0; axis < axisCount; axis++) {
          const target = axisCount * cells[offset] + axis;
          const source = axisCount * neighbour + axis;
          positions[target] = reference[target] + positions[source] - reference[source];
        }
      }
    }
  }
  return positions.map((value, index) => (Number.isNaN(value) ? reference[index] : value));
}

/** Returns a width and height that contain the points, for a packet without an image size. */
function estimateImageSize(points) {
  const getMax = (axis) => points.reduce((max, value, index) => (index % 2 === axis && value > max ? value : max), 1);
  return [1.1 * getMax(0), 1.1 * getMax(1)];
}

export class ImageProjection {
  constructor() {
    this.reset();
  }

  reset() {
    this.zoom = 1;
    this.pan = [0, 0];
  }

  updateTransform(width, height, { size, points, rig_layout: rigLayout }) {
    this.size = rigLayout?.size ?? size ?? this.size ?? estimateImageSize(points);
    this.centre = [width / 2, height / 2];
    this.scale = this.zoom * Math.min((width - IMAGE_MARGIN) / this.size[0], (height - IMAGE_MARGIN) / this.size[1]);
    this.origin = this.centre.map((centre, axis) => centre + this.pan[axis] - (this.scale * (this.size[axis] - 1)) / 2);
  }

  toScreen(point) {
    return point.map((value, axis) => this.origin[axis] + this.scale * value);
  }

  /** Returns the nearest pixel of the image. */
  toImage(position) {
    return position.map((value, axis) => clamp(Math.round((value - this.origin[axis]) / this.scale), 0, this.size[axis] - 1));
  }

  /** Returns the image's left, top, width and height on the screen. */
  getBounds() {
    return [...this.toScreen([-0.5, -0.5]), ...this.size.map((length) => length * this.scale)];
  }

  dragBy(dx, dy) {
    this.pan = [this.pan[0] + dx, this.pan[1] + dy];
  }

  /** The screen position `anchor` stays fixed. */
  zoomBy(factor, anchor) {
    const previousZoom = this.zoom;
    this.zoom = clamp(previousZoom * factor, 1, MAX_IMAGE_ZOOM);
    this.pan = anchor.map((value, axis) => {
      const offset = value - this.centre[axis];
      return offset - ((offset - this.pan[axis]) * this.zoom) / previousZoom;
    });
    if (this.zoom === 1) this.reset();
  }

  projectPoints({ points, pixels, cells, rig_layout: rigLayout }) {
    const positions = pixels ? fillMissingPositions(pixels, points, cells, 2) : points;
    const vertices = new Float32Array((3 * positions.length) / 2);
    for (let index = 0; 2 * index < positions.length; index++) {
      const [dx, dy] = rigLayout?.shifts[Math.floor(points[2 * index] / rigLayout.pitch)] ?? NO_SHIFT;
      vertices[3 * index] = this.origin[0] + this.scale * (positions[2 * index] + dx);
      vertices[3 * index + 1] = this.origin[1] + this.scale * (positions[2 * index + 1] + dy);
    }
    return vertices;
  }

  drawBackground(context, { image }) {
    context.fillStyle = "#12171e";
    if (image) context.drawImage(image, ...this.getBounds());
    else context.fillRect(...this.getBounds());
  }
}

export class SurfaceProjection {
  constructor() {
    this.reset();
  }

  reset() {
    this.zoom = 1;
    this.azimuth = -0.4; // rad
    this.tilt = 0.9; // rad
  }

  /** `relief` multiplies z. The empirical factors fit the surface into the viewport at the initial rotation. */
  updateTransform(width, height, { extent: [halfWidth, halfHeight, halfDepth] }, relief) {
    const horizontalExtent = Math.hypot(halfWidth, halfHeight);
    const verticalExtent = (0.4 * halfWidth + halfHeight) * 0.65 + halfDepth;
    this.centre = [width / 2, height * 0.48];
    this.height = height;
    this.relief = relief;
    this.scale = this.zoom * Math.min((0.42 * width) / (horizontalExtent || 1), (0.4 * height) / (verticalExtent || 1));
    const cosAzimuth = Math.cos(this.azimuth), sinAzimuth = Math.sin(this.azimuth);
    const cosTilt = Math.cos(this.tilt), sinTilt = Math.sin(this.tilt);
    this.rotation = [
      cosAzimuth, -sinAzimuth, 0,
      cosTilt * sinAzimuth, cosTilt * cosAzimuth, sinTilt,
      -sinTilt * sinAzimuth, -sinTilt * cosAzimuth, cosTilt,
    ];
  }

  dragBy(dx, dy) {
    this.azimuth -= dx / DRAG_PIXELS_PER_RADIAN;
    this.tilt = clamp(this.tilt - dy / DRAG_PIXELS_PER_RADIAN, 0, Math.PI);
  }

  zoomBy(factor) {
    this.zoom = clamp(this.zoom * factor, MIN_SURFACE_ZOOM, MAX_SURFACE_ZOOM);
  }

  transformPositions(positions) {
    const { rotation, scale, relief, centre } = this;
    const vertices = new Float32Array(positions.length);
    for (let offset = 0; offset < positions.length; offset += 3) {
      const x = scale * positions[offset], y = scale * positions[offset + 1], z = scale * relief * positions[offset + 2];
      vertices[offset] = centre[0] + rotation[0] * x + rotation[1] * y;
      vertices[offset + 1] = centre[1] + rotation[3] * x + rotation[4] * y + rotation[5] * z;
      vertices[offset + 2] = rotation[6] * x + rotation[7] * y + rotation[8] * z;
    }
    return vertices;
  }

  projectPoints({ surface, reference_surface: reference, cells }) {
    return this.transformPositions(reference ? fillMissingPositions(surface, reference, cells, 3) : surface);
  }

  drawBackground(context, { extent, axes, length_unit: lengthUnit }) {
    const step = getTickStep(Math.max(extent[0], extent[1], 1e-6), 5);
    this.drawGrid(context, extent, step);
    this.drawAxes(context, axes);
    const reliefText = this.relief > 1 ? `, relief × ${this.relief}` : "";
    const caption = `Squares of ${formatNumber(step)} ${lengthUnit}${reliefText}. Drag to rotate`;
    drawLabel(context, caption, 10, this.height - 20, DIM_TEXT_COLOUR, "left");
  }

  /** Draws squares of side `step` in a plane behind the specimen. */
  drawGrid(context, extent, step) {
    const [maxColumn, maxRow] = extent.map((halfLength) => Math.ceil(halfLength / step));
    const z = extent[2] + step / 3 / this.relief;
    const addLine = (x0, y0, x1, y1) => {
      const vertices = this.transformPositions([x0 * step, y0 * step, z, x1 * step, y1 * step, z]);
      context.moveTo(vertices[0], vertices[1]);
      context.lineTo(vertices[3], vertices[4]);
    };
    context.beginPath();
    for (let column = -maxColumn; column <= maxColumn; column++) addLine(column, -maxRow, column, maxRow);
    for (let row = -maxRow; row <= maxRow; row++) addLine(-maxColumn, row, maxColumn, row);
    Object.assign(context, { strokeStyle: "#27303c", lineWidth: 1 });
    context.stroke();
  }

  /** Draws the directions of the field's x, y and z axes in the lower left corner. */
  drawAxes(context, axes) {
    const { rotation } = this;
    const [originX, originY] = [52, this.height - 78];
    Object.assign(context, { font: getFont(12, 500), textAlign: "center", textBaseline: "middle", lineWidth: 1.5 });
    axes.forEach(([x, y, z], axis) => {
      const dx = rotation[0] * x + rotation[1] * y;
      const dy = rotation[3] * x + rotation[4] * y + rotation[5] * z;
      context.strokeStyle = context.fillStyle = AXIS_COLOURS[axis];
      context.stroke(new Path2D(`M${originX} ${originY}l${28 * dx} ${28 * dy}`));
      context.fillText("xyz"[axis], originX + 38 * dx, originY + 38 * dy);
    });
  }
}
