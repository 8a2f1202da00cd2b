"""Settings that programs read or assign. None of them changes what is computed."""

__all__ = ["ALL_WEIGHT_IS_KRSC", "FILTER_HWIO", "SPCONV_ALLOW_TF32", "SPCONV_USE_DIRECT_TABLE"]

ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
SPCONV_ALLOW_TF32 = False
SPCONV_USE_DIRECT_TABLE = True
