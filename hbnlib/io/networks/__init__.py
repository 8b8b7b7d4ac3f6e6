"""Network file formats: JSON, BIF, NET, XMLBIF, XDSL, DOT and pgmpy models."""
