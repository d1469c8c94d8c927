"""Hyoid's changes to pynetdicom, which make it faster and stop a peer from exhausting the node.

Each change applies to one association, except the clock of pynetdicom's timers. They use its
internals, so its version is pinned, and tests/node/dicom/test_transport.py fails if those change.
"""
