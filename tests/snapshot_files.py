"""Builds snapshots and records byte by byte, independently of the project's writers."""

import json
import struct

DTYPES = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "f32", "f64"]
KINDS = ["absolute", "relative"]
OUR_DTYPES = {"bf16": 128, "f8e4m3": 129, "f8e5m2": 130}
NORMS = ["none", "l1", "l2", "linf"]


def u64(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def sized(data):
    return u64(len(data)) + data


def meta(dtype="u8", threshold=0.0, kind="absolute", norm="none", tag=b""):
    number = OUR_DTYPES.get(dtype) or DTYPES.index(dtype)
    return struct.pack("<BdBB", number, threshold, KINDS.index(kind), NORMS.index(norm)) + sized(
        tag
    )


def write_bytes(path, blobs=(), variables=(), args=()):
    """(Bytes,0), from blobs (address, data, META) and globals (name, address, data)."""
    parts = [u64(len(variables))]
    parts += [sized(name) + u64(len(data), address) + data for name, address, data in variables]
    parts.append(u64(len(blobs)))
    parts += [u64(len(data), len(data), address) + data + rule for address, data, rule in blobs]
    parts += [u64(len(args)), *map(sized, args)]
    path.write_bytes(b"".join(parts))
    return path


def write_diff(path, blobs):
    """(Diff,1) behind its legacy prefix, with one range for each blob."""
    parts = [b"MNEME_DIFF_V1", u64(0, len(blobs))]
    for address, data, rule in blobs:
        parts += [u64(len(data), len(data), address), rule, u64(1, 0), sized(data)]
    path.write_bytes(b"".join(parts))
    return path


def write_llnl_record(directory):
    """A record in the form of LLNL's Mneme, which has since moved from where it was written."""
    directory.mkdir()
    blobs = [(0x7000, b"abcd", meta())]
    prologue = write_bytes(
        directory / "DeviceState.prologue.12.34.mneme", blobs, args=[u64(0x7000)]
    )
    epilogue = write_diff(
        directory / "DeviceState.epilogue.12.34.mneme", [(0x7000, b"ABCD", meta())]
    )
    (directory / "RecordedIR_12.bc").write_bytes(b"BC\xc0\xde")
    dimensions = {"x": 2, "y": 1, "z": 1}
    record = {
        "StaticHash": 12,
        "KernelName": "_Z3addPi",
        "DemangledName": "add(int*)",
        "Modules": ["/gone/RecordedIR_12.bc"],
        "VASize": 1024,
        "instances": {
            "34": {
                "GridDims": dimensions,
                "BlockDims": dimensions,
                "SharedMem": 0,
                "Prologue": f"/gone/{prologue.name}",
                "Epilogue": f"/gone/{epilogue.name}",
                "Occurrences": 1,
            }
        },
    }
    (directory / "12.json").write_text(json.dumps(record))
    return directory / "12.json"
