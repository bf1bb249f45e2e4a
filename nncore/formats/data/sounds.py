"""Sound, through libsndfile and the SoX resampler."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nncore.errors import ToolError, Unsupported, UsageError
from nncore.formats.data.reader import FileSample, SampleReader, decoder_silenced
from nncore.ir import Array, Port, Type
from nncore.ir.types import I16, is_float
from nncore.limits import MOST_DATA_BYTES, MOST_RESAMPLING, check_bytes
from nncore.transform.images import stored
from nncore.user.options import DataOptions

_MOST_CHANNELS = 8
_LOUDEST = 2.0**32
"""Some programs write floats on the scale of integers."""
_UNKNOWN_FRAMES, _BAD_FILE = 2**63 - 1, 7
"""libsndfile's codes. Its words for the second, which it gives for a broken MP3, say that there is no such file."""
_SHORT_DATA = re.compile(r"(?m)^data : (\d+) \(should be \d+\)")
"""In libsndfile's log of a WAV file."""
_LEAST_PLACEHOLDER = 0x7FFF0000
"""A program that writes to a pipe states such a size in place of the real one."""


class SoundReader(SampleReader):
    suffixes = ".wav", ".flac", ".ogg", ".mp3"

    def __init__(self, ports: Sequence[Port], types: Sequence[Type], options: DataOptions) -> None:
        super().__init__(ports, types, options)
        self.port, self.type = self.only_input("sound")
        self.dims = list(self.type.shape)
        if len(self.dims) > 1 and not isinstance(self.dims[0], int) and any(size != 1 for size in self.dims[1:]):
            self.dims[0] = 1
        axes = [axis for axis, size in enumerate(self.dims) if size != 1]
        few = [axis for axis in axes if len(axes) > 1 and self.dims[axis] in range(_MOST_CHANNELS + 1)]
        told = f"the input {self.port.name!r} is {self.type}"
        if len(axes) - len(few) != 1 or len(few) > 1:
            raise UsageError(f"{told}, which is not a sound's samples; save the features that it takes in an .npz file")
        if self.port.scale is None and not is_float(self.type.dtype):
            if self.type.dtype != I16:
                raise UsageError(f"{told}, and no sound has a known scale in that; save the samples in an .npz file")
            self.port = Port(self.port.name, 2.0**-15)
        (self.time_axis,) = set(axes) - set(few)
        self.channels, self.channels_first = (int(self.dims[few[0]]), few[0] < self.time_axis) if few else (1, False)
        self.rate, self.longest = options.sample_rate, 0

    def read(self, path: Path) -> Iterator[FileSample]:
        sound, rate, is_cut = _decoded(path)
        if is_cut:
            self.notes.setdefault("cut", f"files such as {path} are cut short; what is left of them is used")
        sound = self._at_rate(self._with_channels(sound), rate)
        length, self.longest = self.dims[self.time_axis], max(self.longest, len(sound))
        length = length if isinstance(length, int) else len(sound)
        if len(sound) > length and not self.options.sample_rate:
            raise self._unknown_rate(f"it has {len(sound):,} samples")
        count = max((len(sound) + length // 2) // length, 1)
        if len(sound) < length:
            self.notes["short"] = f"sounds of fewer than {length:,} samples are filled up with silence"
        elif len(sound) > length:
            self.notes["long"] = f"longer sounds are cut into clips of {length:,} samples, down to half a clip"
        clips = np.pad(sound, [(0, max(count * length - len(sound), 0)), (0, 0)])
        shape = [length if axis == self.time_axis else int(size) for axis, size in enumerate(self.dims)]
        for start in range(0, count * length, length):
            clip = clips[start : start + length]
            array = stored(clip.T if self.channels_first else clip, self.port, self.type).reshape(shape)
            yield FileSample([np.ascontiguousarray(array)], f" at {start / (self.rate or rate):g} s" * (count > 1))

    def finish(self) -> list[str]:
        """Unless the user gave the rate, only a file of just the right length shows that it is the model's."""
        length = self.dims[self.time_axis]
        if isinstance(length, int) and self.longest < length and not self.options.sample_rate:
            raise self._unknown_rate(f"the longest sound has {self.longest:,} samples")
        return super().finish()

    def _unknown_rate(self, told: str) -> UsageError:
        wanted = f"the input {self.port.name!r} is {self.type}"
        return UsageError(f"{told} at {self.rate} Hz, but {wanted}; give the model's rate with --sample-rate HZ")

    def _with_channels(self, sound: Array) -> Array:
        if sound.shape[1] == self.channels:
            return sound
        if self.channels != 1:
            raise UsageError(f"it has {sound.shape[1]} channel(s), but the input {self.port.name!r} is {self.type}")
        self.notes["channels"] = "each sound's channels are averaged"
        return sound.mean(1, keepdims=True)

    def _at_rate(self, sound: Array, rate: int) -> Array:
        import soxr

        self.rate = self.rate or rate
        if rate == self.rate:
            return sound
        if not self.options.sample_rate:
            told = f"it has {rate} Hz, but the first file has {self.rate}"
            raise UsageError(f"{told}; give the model's rate with --sample-rate HZ")
        if max(rate, self.rate) > MOST_RESAMPLING * min(rate, self.rate):
            told = f"it says that it has {rate} Hz, and the model takes {self.rate}"
            raise Unsupported(f"{told}; the limit for resampling is a factor of {MOST_RESAMPLING}")
        check_bytes("resampled, it", sound.nbytes * self.rate // rate, MOST_DATA_BYTES)
        self.notes["rate"] = f"sounds such as one of {rate} Hz are resampled to {self.rate} Hz"
        return soxr.resample(sound, rate, self.rate)


def _decoded(path: Path) -> tuple[Array, int, bool]:
    """float32 `[samples, channels]` from -1 to 1, the rate, and whether the file ends before it should."""
    try:
        import soundfile
    except OSError:
        raise ToolError("reading sound needs the library libsndfile; install it, as with apt or brew") from None
    try:
        with decoder_silenced(path, ".mp3"), soundfile.SoundFile(path) as file:
            if file.frames == _UNKNOWN_FRAMES:
                raise UsageError("it does not state its length, so it is cut short or came from a pipe; save it again")
            check_bytes("decoded, it", 4 * file.frames * file.channels, MOST_DATA_BYTES)
            sound, rate = file.read(dtype="float32", always_2d=True), file.samplerate
            short = _SHORT_DATA.search(file.extra_info)
    except MemoryError:
        told = f"it says that it has {file.frames:,} samples"
        raise UsageError(f"{told}, for which there is no room; it may be damaged") from None
    except soundfile.SoundFileError as error:
        cause = "it is damaged" if getattr(error, "code", 0) == _BAD_FILE else getattr(error, "error_string", error)
        raise UsageError(f"the sound cannot be read: {cause}") from None
    if not sound.size:
        raise UsageError("it holds no sound")
    if not -_LOUDEST <= sound.min() <= sound.max() <= _LOUDEST:
        raise UsageError("some of its samples are NaN or absurdly large, so it is damaged")
    return sound, rate, bool(short and int(short[1]) < _LEAST_PLACEHOLDER)
