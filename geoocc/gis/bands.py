"""One band of a raster file as true values: scaled, with NaN wherever it has no data."""

import warnings

import numpy as np

from geoocc.errors import GeooccError, GeooccWarning, listing, suggestion
from geoocc.gis.datasets import open_raster
from geoocc.gis.grid import Grid, Window
from geoocc.gis.recipes import Covariate

_BEYOND_ANY_MEASUREMENT = 1e19  # Fill values such as 1e20, 9.97e36 and -3.4e38.
_FILL_VALUES = (-999, -999.9, -9999, -9999.9, -32767, -32768, -99999, -999999, -2147483647, -2147483648)


class Band:
    """The open band that a recipe names for one season. Use it from one thread at a time."""

    def __init__(self, recipe: Covariate, season: str = "") -> None:
        from rasterio.enums import MaskFlags

        self.recipe, self.path = recipe, recipe.file(season)
        self.title = f"covariate '{recipe.name}' ({self.path})"
        self._dataset = dataset = open_raster(self.path, recipe.what)
        try:
            self.grid = Grid.of_dataset(dataset, recipe.what)
            self.number = self._choose(season)
        except GeooccError:
            dataset.close()
            raise
        index = self.number - 1
        if "complex" in dataset.dtypes[index]:
            dataset.close()
            raise GeooccError(f"{recipe.what}: {self.path} holds complex numbers. Export their amplitude.")
        self._stored = np.dtype(dataset.dtypes[index])
        self._scale, self._offset = dataset.scales[index], dataset.offsets[index]
        self._masked = MaskFlags.per_dataset in dataset.mask_flag_enums[index]
        declared = [dataset.nodatavals[index], None if recipe.nodata is False else recipe.nodata]
        self._nodata = [value for value in declared if value is not None and abs(value) < _BEYOND_ANY_MEASUREMENT]
        self._verdicts: dict[float, bool] = {}
        exact = np.can_cast(self._stored, np.float32) and (self._scale, self._offset) == (1, 0)
        self.dtype = np.dtype(np.float32 if exact else np.float64)

    def close(self) -> None:
        """Release the file."""
        self._dataset.close()

    def read(self, window: Window) -> np.ndarray:
        """The values in a window, which may reach beyond the raster."""
        row, column, height, width = window
        top, left = max(row, 0), max(column, 0)
        bottom, right = min(row + height, self.grid.height), min(column + width, self.grid.width)
        if bottom <= top or right <= left:
            return np.full((height, width), np.nan, self.dtype)
        values = self._stored_values((top, left, bottom - top, right - left))
        if self.recipe.nodata is None:
            self._blank_fill_values(values)
        if (self._scale, self._offset) != (1, 0):
            values = values * self._scale + self._offset
        if values.shape == (height, width):
            return values
        margins = (top - row, row + height - bottom), (left - column, column + width - right)
        return np.pad(values, margins, constant_values=np.nan)

    def _choose(self, season: str) -> int:
        from rasterio.enums import ColorInterp

        dataset, band, what = self._dataset, self.recipe.band, self.recipe.what
        described = {text.strip().casefold(): number for number, text in enumerate(dataset.descriptions, 1) if text}
        if band is None:
            if sum(colour != ColorInterp.alpha for colour in dataset.colorinterp) == 1:
                return 1
            if self.recipe.name.casefold() in described:
                return described[self.recipe.name.casefold()]
            names = f" ({listing(filter(None, dataset.descriptions))})" if described else ""
            raise GeooccError(
                f"{what}: {self.path} has {dataset.count} bands{names}. Say which, by number or description: "
                f'{self.recipe.name} = {{ path = "{self.path.name}", band = 1 }}'
            )
        if isinstance(band, str):
            band = band.replace("{season}", season).strip()
            if band.casefold() in described:
                return described[band.casefold()]
            if not band.isdecimal():
                hint = suggestion(band, filter(None, dataset.descriptions)) if described else "Give its number."
                raise GeooccError(f"{what}: {self.path} has no band described as '{band}'. {hint}")
        if not 1 <= int(band) <= dataset.count:
            raise GeooccError(f"{what}: {self.path} has no band {band}. Choose from 1 to {dataset.count}.")
        return int(band)

    def _stored_values(self, window: Window) -> np.ndarray:
        """Unscaled values, without those that the file or the recipe declares missing."""
        from rasterio.errors import RasterioError

        row, column, height, width = window
        ranges = (row, row + height), (column, column + width)
        try:
            values = self._dataset.read(self.number, window=ranges, out_dtype=self.dtype)
            if self._masked:
                values[self._dataset.read_masks(self.number, window=ranges) == 0] = np.nan
        except RasterioError as error:
            raise GeooccError(
                f"{self.recipe.what}: {self.path} is damaged or incomplete ({error.__cause__ or error}). "
                "Copy or export it again."
            ) from error
        if self._stored.kind == "f":
            values[np.abs(values) >= _BEYOND_ANY_MEASUREMENT] = np.nan
        for nodata in self._nodata:
            values[values == self._as_stored(nodata)] = np.nan
        return values

    def _as_stored(self, value: float) -> float:
        return float(self._stored.type(value)) if self._stored.kind == "f" else value

    def _blank_fill_values(self, values: np.ndarray) -> None:
        """Blank the customary fill values that the file uses without declaring them."""
        lowest = np.fmin.reduce(values, axis=None)
        suspects = [self._as_stored(value) for value in _FILL_VALUES if lowest <= value + 1]
        if self._stored.kind in "iu" and not self._nodata and not self.recipe.has_classes:
            suspects.append(np.iinfo(self._stored).max)
        for suspect in suspects:
            if (found := values == suspect).any():
                if suspect not in self._verdicts:
                    self._verdicts[suspect] = self._is_fill(suspect)
                if self._verdicts[suspect]:
                    values[found] = np.nan

    def _is_fill(self, suspect: float) -> bool:
        """Whether a value stands far apart from the others, judged on fixed patches so that every tile agrees."""
        height, width = min(64, self.grid.height), min(64, self.grid.width)
        patches = [
            self._stored_values((int(row), int(column), height, width))
            for row in np.unique(np.linspace(0, self.grid.height - height, 8).astype(int))
            for column in np.unique(np.linspace(0, self.grid.width - width, 8).astype(int))
        ]
        others = np.unique(patches)
        others = others[~np.isnan(others) & ~np.isin(others, [suspect, *map(self._as_stored, _FILL_VALUES)])]
        described = f"{self.recipe.what}: {self.path} has cells of {suspect:.10g}, far from its other values"
        if suspect > 0:
            # 255 may be the top of a scale as well as a fill value, so only the user can tell.
            if len(others) > 10 and suspect - others[-1] > np.ptp(others):
                raise GeooccError(
                    f"{described}, and no nodata value. Add `nodata = {suspect:.10g}` to the covariate if they are "
                    "missing, or `nodata = false` if they are real."
                )
            return False
        if len(others) and others[0] - suspect <= np.ptp(others) / 20:
            return False
        warnings.warn(
            f"{described}. They are taken as nodata; add `nodata = false` to the covariate if they are real.",
            GeooccWarning,
            stacklevel=2,
        )
        return True
