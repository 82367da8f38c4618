"""The programs under test. Nothing outside this package asks which sort one is."""
