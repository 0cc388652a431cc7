"""Reads and writes the chunked layouts and packs from docs/dev/formats.md, and with `xxhash`."""

import io
import struct
from dataclasses import dataclass

import xxhash

from snapshot_files import u64

CHUNK = 65536


def digest(data):
    padded = bytes(data).ljust(max(-(-len(data) // 1024), 1) * 1024, b"\0")
    return xxhash.xxh3_128_intdigest(padded).to_bytes(16, "little")


def digests(data):
    return [digest(data[at : at + CHUNK]) for at in range(0, len(data), CHUNK)]


@dataclass
class Memory:
    address: int
    size: int
    digests: list
    name: str | None = None


def read_manifest(path):
    """The areas of a (Bytes,1000), then its globals."""
    data = path.read_bytes()
    assert data[:16] == b"MNEMESNP" + struct.pack("<II", 1, 1000)
    assert data[-16:] == digest(data[16:-16])
    take = io.BytesIO(data[16:]).read

    def word():
        return int.from_bytes(take(8), "little")

    def memory(size, address, name=None):
        return Memory(address, size, [take(16) for _ in range(0, size, CHUNK)], name)

    variables = []
    for _ in range(word()):
        name = take(word()).decode()
        variables.append(memory(word(), word(), name))
    areas = []
    for _ in range(word()):
        size, address, _kind = word(), word(), take(1)
        for _ in range(word()):
            take(8 + 11)
            take(word())
        areas.append(memory(size, address))
    return areas + variables


def assert_digests_agree_with_xxhash(snapshot):
    """No area of the snapshot may have several ranges."""
    memories = read_manifest(snapshot.path)
    assert len(memories) == len(snapshot.buffers) + len(snapshot.globals)
    for each in memories:
        buffer = snapshot.globals[each.name] if each.name else snapshot.buffer(each.address)
        assert each.digests == digests(buffer.array("u1").tobytes()), each


def stored_chunks(directory):
    """The digest, length, pack and offset of each entry of each index."""
    entries = []
    for index in sorted((directory / "mneme-chunks").glob("*.index")):
        data = index.read_bytes()
        assert data[:16] == b"MNEMEIDX" + u64(1)
        whole = data[16 : len(data) - (len(data) - 16) % 32]
        entries += [
            (key, length, index.with_suffix(".pack"), offset)
            for key, length, offset in struct.iter_unpack("<16sQQ", whole)
        ]
    return entries


def flip_stored_byte(directory, key):
    """Damages the chunk with this digest, and returns its pack."""
    ((_, length, pack, offset),) = [each for each in stored_chunks(directory) if each[0] == key]
    data = bytearray(pack.read_bytes())
    data[offset + length // 2] ^= 1
    pack.write_bytes(data)
    return pack


def write_pack(directory, name, chunks):
    store = directory / "mneme-chunks"
    store.mkdir(parents=True, exist_ok=True)
    (store / f"{name}.pack").write_bytes(b"".join(chunks))
    index, offset = b"MNEMEIDX" + u64(1), 0
    for chunk in chunks:
        index += digest(chunk) + u64(len(chunk), offset)
        offset += len(chunk)
    (store / f"{name}.index").write_bytes(index)


def write_diff_1000(path, base, changes):
    """`changes` maps a chunk's number in the base to its new bytes."""
    payload = base.read_bytes()[-16:] + u64(len(changes))
    payload += b"".join(u64(at) + digest(new) + u64(len(new)) for at, new in changes.items())
    path.write_bytes(b"MNEMESNP" + struct.pack("<II", 2, 1000) + payload + digest(payload))
