// Fetches and decodes the packets of packets.py. The next packet is requested only after the previous one
// is drawn, so a slow browser skips frames and no queue builds up.
const ARRAY_TYPES = { f: Float32Array, i: Int32Array, u: Uint8Array };
const JPEG_ARRAY_NAME = /^(image|crop)/;
const LENGTH_PREFIX_BYTES = 4;
const ALIGNMENT_BYTES = 4;
const RETRY_DELAY_MS = 1000;
const HTTP_NO_CONTENT = 204;

const alignLength = (length) => Math.ceil(length / ALIGNMENT_BYTES) * ALIGNMENT_BYTES;

async function decodePacket(buffer) {
  const headerLength = new DataView(buffer).getUint32(0, true);
  const packet = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, LENGTH_PREFIX_BYTES, headerLength)));
  let offset = LENGTH_PREFIX_BYTES + alignLength(headerLength);
  for (const [name, kind, size] of packet.arrays) {
    const array = new ARRAY_TYPES[kind](buffer, offset, size);
    offset += alignLength(array.byteLength);
    packet[name] = JPEG_ARRAY_NAME.test(name) ? await createImageBitmap(new Blob([array])) : array;
  }
  return packet;
}

export function releaseImages(packet) {
  for (const value of Object.values(packet ?? {})) {
    if (value instanceof ImageBitmap) value.close();
  }
}

/** Long-polls the server with the parameters from `getQuery`, and passes each packet to `onPacket`. */
export class PacketPoller {
  constructor(getQuery, onPacket) {
    this.getQuery = getQuery;
    this.onPacket = onPacket;
    this.lastSerial = "";
    this.cachedMesh = {};
    this.isStopped = false;
    this.pollPackets();
  }

  /** Call this when the query changes. It aborts a long poll, but not a request that is answered at once. */
  restart() {
    this.lastSerial = "";
    this.hasQueryChanged = true;
    this.cancelWait?.();
  }

  stop() {
    this.isStopped = true;
    this.restart();
  }

  async pollPackets() {
    while (!this.isStopped) {
      const controller = new AbortController();
      this.hasQueryChanged = false;
      this.cancelWait = this.lastSerial ? () => controller.abort() : null;
      const query = new URLSearchParams({ ...this.getQuery(), after: this.lastSerial, mesh: this.cachedMesh.mesh ?? "" });
      let packet;
      try {
        const response = await fetch(`picture?${query}`, { signal: controller.signal });
        if (response.status === HTTP_NO_CONTENT) continue;
        if (!response.ok) throw new Error(response.statusText);
        packet = await decodePacket(await response.arrayBuffer());
      } catch {
        if (controller.signal.aborted || this.isStopped) continue;
        this.onPacket({ failed: true });
        this.lastSerial = "";
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
        continue;
      }
      if (this.isStopped) return;
      if (packet.points) this.cachedMesh = { mesh: packet.mesh, points: packet.points, cells: packet.cells };
      if (!this.hasQueryChanged) this.lastSerial = packet.serial ?? "";
      this.onPacket(packet.mesh ? { ...packet, ...this.cachedMesh } : packet);
      await new Promise(requestAnimationFrame); // A hidden tab gets no animation frames, so it stops polling.
      // The packet of a recorded field never changes, so wait for another query.
      if (packet.is_static && !this.hasQueryChanged) await new Promise((resolve) => (this.cancelWait = resolve));
    }
  }
}
