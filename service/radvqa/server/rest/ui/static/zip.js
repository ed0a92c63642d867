// Lists a zip's members (APPNOTE.TXT 4.3), so that scrolling uploads one file and not the whole archive.

const END_RECORD = { signature: 0x06054b50, size: 22, maxCommentSize: 0xffff };
const ZIP64_LOCATOR = { signature: 0x07064b50, size: 20 };
const ZIP64_EXTRA_ID = 1;
const ZIP64_MARKER = 0xffffffff;
const [STORED, DEFLATED] = [0, 8];

export const isZip = async (file) => ["PK\x03\x04", "PK\x05\x06"].includes(await file.slice(0, 4).text());

/** Yields each member as `{size, stream()}`, the part of a Blob's interface that `copyFiles` reads. */
export async function* listZipMembers(zip) {
  try {
    const directory = await readCentralDirectory(zip);
    for (let offset = 0; offset < directory.byteLength; ) {
      const entry = parseEntry(directory, offset);
      offset = entry.endOffset;
      if (entry.size > 0) yield { size: entry.size, stream: () => openMember(zip, entry) };
    }
  } catch (error) {
    throw error instanceof RangeError ? new Error("The zip is damaged or truncated. Create it again.") : error;
  }
}

const readRange = async (blob, offset, size) => new DataView(await blob.slice(offset, offset + size).arrayBuffer());

const getUint64 = (view, offset) => Number(view.getBigUint64(offset, true));

/** Throws RangeError if the zip has no end record. */
async function readCentralDirectory(zip) {
  const tailSize = Math.min(zip.size, ZIP64_LOCATOR.size + END_RECORD.size + END_RECORD.maxCommentSize);
  const tail = await readRange(zip, zip.size - tailSize, tailSize);
  let offset = tailSize - END_RECORD.size;
  while (tail.getUint32(offset, true) !== END_RECORD.signature) offset--;

  const locatorOffset = offset - ZIP64_LOCATOR.size;
  if (locatorOffset < 0 || tail.getUint32(locatorOffset, true) !== ZIP64_LOCATOR.signature) {
    return readRange(zip, tail.getUint32(offset + 16, true), tail.getUint32(offset + 12, true));
  }
  const record = await readRange(zip, getUint64(tail, locatorOffset + 8), 56);
  return readRange(zip, getUint64(record, 48), getUint64(record, 40));
}

function parseEntry(directory, offset) {
  const [flags, method, nameSize, extraSize, commentSize] = [8, 10, 28, 30, 32].map((field) =>
    directory.getUint16(offset + field, true),
  );
  if (flags & 1) throw new Error("The zip is encrypted. Extract it, and open the directory.");
  if (![STORED, DEFLATED].includes(method)) {
    throw new Error(`The zip uses compression method ${method}. Extract it, and open the directory.`);
  }
  const extraOffset = offset + 46 + nameSize;
  let zip64Offset;
  // A field that holds the marker continues in the ZIP64 extra field, which lists such fields in this order.
  const [size, compressedSize, headerOffset] = [24, 20, 42].map((field) => {
    const value = directory.getUint32(offset + field, true);
    if (value !== ZIP64_MARKER) return value;
    zip64Offset = zip64Offset ? zip64Offset + 8 : findZip64Field(directory, extraOffset);
    return getUint64(directory, zip64Offset);
  });
  return { method, size, compressedSize, headerOffset, endOffset: extraOffset + extraSize + commentSize };
}

function findZip64Field(directory, offset) {
  while (directory.getUint16(offset, true) !== ZIP64_EXTRA_ID) offset += 4 + directory.getUint16(offset + 2, true);
  return offset + 4;
}

async function openMember(zip, { method, size, compressedSize, headerOffset }) {
  const header = await readRange(zip, headerOffset, 30);
  const dataOffset = headerOffset + 30 + header.getUint16(26, true) + header.getUint16(28, true);
  const stream = zip.slice(dataOffset, dataOffset + compressedSize).stream();
  return limitStream(method === STORED ? stream : stream.pipeThrough(new DecompressionStream("deflate-raw")), size);
}

/** The limit on a study's size is checked against declared sizes, so a member may not exceed its own. */
function limitStream(stream, maxSize) {
  let size = 0;
  const transform = (chunk, controller) => {
    size += chunk.byteLength;
    if (size > maxSize) throw new RangeError("The member is larger than its declared size.");
    controller.enqueue(chunk);
  };
  return stream.pipeThrough(new TransformStream({ transform }));
}
