"""Sends a study to the benchmark's node from a process of its own, as a PACS would."""

import sys
import time
from pathlib import Path

from pydicom import dcmread
from pynetdicom import AE, _config, evt

from node.dicom.transport.entity import prepare_socket


def main(folder: str, host: str, port: str, calling: str, called: str) -> None:
    """Prints when it connected, and when the last image was acknowledged."""
    _config.STORE_SEND_CHUNKED_DATASET = True  # sends each file as it is, without parsing it
    files = sorted(Path(folder).iterdir())
    first, entity = dcmread(files[0]), AE(calling)
    entity.add_requested_context(first.SOPClassUID, first.file_meta.TransferSyntaxUID)
    began = time.monotonic()
    association = entity.associate(
        host, int(port), ae_title=called, evt_handlers=[(evt.EVT_CONN_OPEN, prepare_socket)]
    )
    for path in files:
        if not association.is_established or association.send_c_store(path).get("Status") != 0:
            association.abort()
            sys.exit("The node did not accept the study.")
    print(f"sent from {began} to {time.monotonic()}")
    association.release()


if __name__ == "__main__":
    main(*sys.argv[1:])
