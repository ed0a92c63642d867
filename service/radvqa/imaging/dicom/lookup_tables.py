"""Lookup tables as DICOM stores them (PS3.3 C.11.1.1 and C.7.6.3.1.5)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydicom.dataset import Dataset

from radvqa.imaging.windowing import StoredPixels, Values


def correct_sign(value: float, is_signed: bool) -> float:
    """Interpret a 16-bit `value` like the pixels that it is compared with: writers confuse US and SS."""
    return value - 2**16 if is_signed and value >= 2**15 else value


@dataclass(frozen=True)
class LookupTable:
    entries: StoredPixels
    first_input: float
    bits: int

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        is_input_signed: bool,
        descriptor_keyword: str = "LUTDescriptor",
        data_keyword: str = "LUTData",
    ) -> Self:
        entry_count, first_input, bits = dataset[descriptor_keyword].value
        entry_count = entry_count % 2**16 or 2**16
        data = dataset[data_keyword].value
        if isinstance(data, bytes):
            words = np.frombuffer(data, ">u2" if dataset.original_encoding[1] is False else "<u2")
        else:
            words = np.atleast_1d(data)
        # With fewer words than entries, each word holds two 8-bit entries.
        entries = words.astype("<u2").view("u1") if bits == 8 and len(words) < entry_count else words
        entries = entries[:entry_count]
        bits = max(bits, int(entries.max()).bit_length())
        return cls(entries, correct_sign(first_input, is_input_signed), bits)

    def map_values(self, values: Values) -> Values:
        indices = np.clip(np.nan_to_num(values) - self.first_input, 0, len(self.entries) - 1)
        return np.asarray(self.entries[indices.astype(np.intp)], np.float64)

    def compute_brightness(self, values: Values) -> Values:
        """Map `values` to the range from 0 to 1."""
        return self.map_values(values) / float(2**self.bits - 1)
