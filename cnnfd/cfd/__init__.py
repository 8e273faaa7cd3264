"""From a CFD file to fields on the planes. Start reading at `extraction.extract`, which takes these steps:

    readers      chooses one of formats/, which gives zones (zone, mesh/, lazy_array)
    stations     finds where each plane lies in those zones
    cutting      picks the cells near each station, and cuts them into polygons (slicing, triangulation)
    flow_state   turns the file's variables into ours (names, variables), and tests the gas (gas_check)
    resampling   averages the polygons onto the span x pitch grid (polygons), and tests the blade count (blade_count)
    checks       refuses planes that cannot belong to this machine at this speed

`description` and drafting/ serve `cnnfd inspect`.

An InputError raised here is shown after the name of the case and its file, so its text starts in lower case.
"""
