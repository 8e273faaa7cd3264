"""One reader a file format, each giving zones. `cnnfd.cfd.readers.FORMATS` lists them.

`cgns`, `vtk` and `point_tables` each define a `base.Format`. Files such as `cgns_adf` are parts of those readers.
"""
