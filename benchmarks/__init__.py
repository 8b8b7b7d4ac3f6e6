"""hbnlib beside its peers. A topic is a module here with a function `run(bench)`; see `harness`."""
