// Rasterizes a field's triangles in software, because remote desktops often lack WebGL.
import { PALETTE_SIZE } from "viewport_labels";

const EDGE_TOLERANCE = 1e-4; // in barycentric coordinates, so that rounding leaves no gap between triangles
const FULL_BRIGHTNESS = 256;
// The lighting is empirical.
const AMBIENT_BRIGHTNESS = 150;
const DIFFUSE_BRIGHTNESS = 115;
const [LIGHT_X, LIGHT_Y, LIGHT_Z] = [0.35, 0.55, 0.76];

export class Rasterizer {
  constructor(palette) {
    this.canvas = document.createElement("canvas");
    this.palette = new Uint32Array(PALETTE_SIZE).map(
      (_, level) => palette[3 * level] | (palette[3 * level + 1] << 8) | (palette[3 * level + 2] << 16),
    );
  }

  /**
   * Draws the cells into `this.canvas`, and returns a mask of the points that are in a drawn triangle.
   *
   * `vertices` holds each point's screen x, y and depth. `levels` holds its position in the palette, or NaN.
   * `cells` holds four point indices for each cell, with -1 for a missing corner.
   * With `isSurface`, triangles are lit and depth-tested.
   */
  drawCells(width, height, vertices, levels, cells, isSurface) {
    if (this.image?.width !== width || this.image.height !== height) {
      Object.assign(this.canvas, { width, height });
      this.image = new ImageData(width, height);
      this.pixels = new Uint32Array(this.image.data.buffer);
      this.depths = new Float32Array(width * height);
    }
    this.pixels.fill(0);
    if (isSurface) this.depths.fill(Infinity);
    const isCovered = new Uint8Array(levels.length);
    const corners = new Int32Array(4);
    for (let cellOffset = 0; cellOffset < cells.length; cellOffset += 4) {
      let cornerCount = 0;
      for (let offset = cellOffset; offset < cellOffset + 4; offset++) {
        const point = cells[offset];
        if (point >= 0 && !Number.isNaN(levels[point] + vertices[3 * point])) corners[cornerCount++] = point;
      }
      for (let index = 2; index < cornerCount; index++) {
        this.drawTriangle(vertices, levels, corners[0], corners[index - 1], corners[index], isSurface);
        isCovered[corners[0]] = isCovered[corners[index - 1]] = isCovered[corners[index]] = 1;
      }
    }
    this.canvas.getContext("2d").putImageData(this.image, 0, 0);
    return isCovered;
  }

  /** `a`, `b` and `c` are point indices. `s` and `t` are the barycentric weights of `b` and `c`. */
  drawTriangle(vertices, levels, a, b, c, isSurface) {
    const { pixels, depths, palette } = this;
    const { width, height } = this.image;
    const x0 = vertices[3 * a], y0 = vertices[3 * a + 1], z0 = vertices[3 * a + 2];
    const x1 = vertices[3 * b] - x0, y1 = vertices[3 * b + 1] - y0, z1 = vertices[3 * b + 2] - z0;
    const x2 = vertices[3 * c] - x0, y2 = vertices[3 * c + 1] - y0, z2 = vertices[3 * c + 2] - z0;
    const determinant = x1 * y2 - x2 * y1; // also the z component of the normal
    if (determinant === 0) return;
    let brightness = FULL_BRIGHTNESS;
    if (isSurface) {
      const normalX = y1 * z2 - z1 * y2, normalY = z1 * x2 - x1 * z2;
      const normalLength = Math.sqrt(normalX * normalX + normalY * normalY + determinant * determinant);
      const cosine = Math.abs(LIGHT_X * normalX + LIGHT_Y * normalY + LIGHT_Z * determinant) / normalLength;
      brightness = Math.min(AMBIENT_BRIGHTNESS + DIFFUSE_BRIGHTNESS * cosine, FULL_BRIGHTNESS) | 0;
    }
    const left = Math.max(Math.ceil(x0 + Math.min(0, x1, x2) - 0.5), 0);
    const right = Math.min(Math.floor(x0 + Math.max(0, x1, x2) - 0.5), width - 1);
    const top = Math.max(Math.ceil(y0 + Math.min(0, y1, y2) - 0.5), 0);
    const bottom = Math.min(Math.floor(y0 + Math.max(0, y1, y2) - 0.5), height - 1);
    const level0 = levels[a], levelDelta1 = levels[b] - level0, levelDelta2 = levels[c] - level0;
    const sStep = y2 / determinant, tStep = -y1 / determinant;
    const minWeight = -EDGE_TOLERANCE, maxWeight = 1 + EDGE_TOLERANCE;
    const maxLevel = palette.length - 1;
    for (let y = top; y <= bottom; y++) {
      const dx = left + 0.5 - x0, dy = y + 0.5 - y0;
      let s = (dx * y2 - dy * x2) / determinant, t = (dy * x1 - dx * y1) / determinant;
      const lastPixel = y * width + right;
      for (let pixel = y * width + left; pixel <= lastPixel; pixel++, s += sStep, t += tStep) {
        if (s < minWeight || t < minWeight || s + t > maxWeight) continue;
        const level = level0 + s * levelDelta1 + t * levelDelta2;
        let colour = palette[level < 0 ? 0 : level > maxLevel ? maxLevel : level | 0];
        if (isSurface) {
          const depth = z0 + s * z1 + t * z2;
          if (depth >= depths[pixel]) continue;
          depths[pixel] = depth;
          const redAndBlue = (((colour & 0xff00ff) * brightness) >>> 8) & 0xff00ff;
          const green = (((colour & 0xff00) * brightness) >>> 8) & 0xff00;
          colour = redAndBlue | green;
        }
        pixels[pixel] = colour | 0xff000000;
      }
    }
  }
}
