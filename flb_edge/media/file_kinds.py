"""What a file's extension says that it holds."""


def _extensions(names: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names.split())


PHOTO = _extensions("jpg jpeg jpe jfif png webp avif heic heif hif gif tif tiff bmp jp2 ppm pgm jxl")
RAW = _extensions(
    "3fr ari arq arw bay cap cr2 cr3 crw dcr dcs dng drf eip erf fff gpr iiq k25 kdc mdc mef mos mrw nef nrw "
    "orf ori pef ptx pxn raf raw rw2 rwl rwz sr2 srf srw x3f"
)
VIDEO = _extensions(
    "3g2 3gp asf avi dv flv insv m2t m2ts m4v mkv mod mov mp4 mpeg mpg mts mxf ogv vob webm wmv"
)
OTHER_PICTURE = _extensions(
    "apng dds eps exr hdr ico insp j2k jpf jpx jxr kra mpo pbm pcd pct pcx pict pnm psb psd qoi svg tga xcf"
)
# Other files have these too, such as go.mod, TypeScript modules and packet captures.
AMBIGUOUS = _extensions("bay cap drf mod mts ptx raw vob")
