"""An image's software bill of materials (SBOM): syft writes it, and oras attaches it to the pushed digest."""
