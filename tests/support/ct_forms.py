"""The same CT in the forms in which hospitals store it."""

import copy
import io
import subprocess
from functools import partial

import needs
import numpy as np
import pydicom
from pydicom import Dataset, uid

from node.imaging.reading import DicomFile
from node.imaging.series_choice import rank_series

DCMTK_ENCODERS = {
    uid.ImplicitVRLittleEndian: ("dcmconv", "+ti"),
    uid.ExplicitVRLittleEndian: ("dcmconv", "+te"),
    uid.ExplicitVRBigEndian: ("dcmconv", "+tb"),
    uid.DeflatedExplicitVRLittleEndian: ("dcmconv", "+td"),
    uid.RLELossless: ("dcmcrle",),
    uid.JPEGLossless: ("dcmcjpeg", "+el"),
    uid.JPEGLosslessSV1: ("dcmcjpeg", "+e1"),
    uid.JPEGLSLossless: ("dcmcjpls", "+el"),
}
MACROS = {
    "PlanePosition": ["ImagePositionPatient"],
    "PlaneOrientation": ["ImageOrientationPatient"],
    "PixelMeasures": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformation": ["RescaleSlope", "RescaleIntercept"],
    "FrameContent": ["StackID", "TemporalPositionIndex"],
    "CTImageFrameType": ["FrameType"],
}


def saved(image):
    buffer = io.BytesIO()
    pydicom.dcmwrite(buffer, image, enforce_file_format=True)
    return buffer.getvalue()


def files_of(contents):
    return [DicomFile(partial(bytes, each)) for each in contents]


def slices_in(files):
    """The HU of the one usable stack."""
    (candidate,), _ = rank_series(files)
    return np.stack([candidate.volume.decode(k) for k in range(len(candidate.volume.origins))])


def by_pydicom(image, syntax, **options):
    image = copy.deepcopy(image)
    if syntax.is_compressed:
        image.compress(syntax, generate_instance_uid=False, **options)
    else:
        if not syntax.is_little_endian:
            image.PixelData = np.frombuffer(image.PixelData, "<u2").byteswap().tobytes()
        image.file_meta.TransferSyntaxUID = syntax
    return saved(image)


def by_dcmtk(image, folder, program, *options):
    (folder / "plain").write_bytes(saved(image))
    subprocess.run([needs.program(program), *options, "plain", "encoded"], cwd=folder, check=True)
    return (folder / "encoded").read_bytes()


def stored_as(images, bits, is_signed):
    """The same HU. Signed pixels hold them as they are, so that many are negative."""
    for image in images:
        hu = image.pixel_array.astype(np.int16) + int(image.RescaleIntercept)
        image.RescaleIntercept = 0 if is_signed else -1024
        stored = hu if is_signed else (hu + 1024).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", bits, generate_instance_uid=False)
    return images


def multi_frame(images, legacy=False, share=True):
    """One file of these frames, in this order. With `share`, what they agree on is stated once."""
    macros = dict(MACROS)
    if legacy:
        unassigned = ["ConvolutionKernel", "ContrastBolusAgent", "AcquisitionNumber", "ImageType"]
        macros["Unassigned{}ConvertedAttributes"] = unassigned
    else:
        macros["CTReconstruction"] = ["ConvolutionKernel"]
    file, shared, own = copy.deepcopy(images[0]), Dataset(), [Dataset() for _ in images]
    for macro, keywords in macros.items():
        items = [Dataset() for _ in images]
        for keyword in keywords:
            file.pop(keyword, None)
            for item, image in zip(items, images, strict=True):
                if keyword in image:
                    item[keyword] = image[keyword]
        if share and all(item == items[0] for item in items):
            setattr(shared, f"{macro.format('Shared')}Sequence", items[:1])
        else:
            for group, item in zip(own, items, strict=True):
                setattr(group, f"{macro.format('PerFrame')}Sequence", [item])
    file.SharedFunctionalGroupsSequence, file.PerFrameFunctionalGroupsSequence = [shared], own
    file.SOPClassUID = (
        uid.LegacyConvertedEnhancedCTImageStorage if legacy else uid.EnhancedCTImageStorage
    )
    file.SOPInstanceUID, file.NumberOfFrames = uid.generate_uid(), len(images)
    file.PixelData = b"".join(image.PixelData for image in images)
    return file
