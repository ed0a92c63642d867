"""Hospital integration: DICOM structured reports, FHIR bundles, and answering from a DICOMweb archive."""
