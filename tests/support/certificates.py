"""A site's own authority, and what it signs."""

import ssl

import trustme

from node.demo.peers import free_port


class Authority:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._signer = folder, trustme.CA(key_type=trustme.KeyType.RSA)
        self._signer.cert_pem.write_to_path(folder / "ca.pem")

    def issue(self, name, host="127.0.0.1", **options):
        """Gives the files of the certificate and of its key."""
        issued = self._signer.issue_cert(host, key_type=trustme.KeyType.RSA, **options)
        issued.cert_chain_pems[0].write_to_path(self.folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(self.folder / f"{name}.key")
        return self.folder / f"{name}.pem", self.folder / f"{name}.key"

    def context(self, files=None, is_server=False):
        """One that trusts this authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(self.folder / "ca.pem")
        if files:
            context.load_cert_chain(*files)
        return context

    def section(self, **options):
        certificate, key = self.issue("node", **options)
        files = {"certificate": certificate, "private_key": key, "ca_file": self.folder / "ca.pem"}
        lines = (f'{name} = "{path}"' for name, path in files.items())
        return "\n".join(["", "[tls]", f"port = {free_port()}", *lines, ""])
