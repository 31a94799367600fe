"""The modules that REANA starts by name. They need only the standard library.

They are in the image and not in the wheel, where they would clash with REANA's own package.
"""
