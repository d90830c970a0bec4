"""ELMo's released layout: `options.json` and `weights.hdf5`, as bilm-tf and AllenNLP read them."""
