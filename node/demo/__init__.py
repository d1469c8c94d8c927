"""`hyoid demo`, and the synthetic patients, PACS and EHR that it and the tests use."""
