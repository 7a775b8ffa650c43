"""The organs and traits of a shoot of any growth form."""
