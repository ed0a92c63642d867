"""DICOM, in the order of the standard's display pipeline: header, frame, gray or color, geometry."""
