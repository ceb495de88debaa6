"""Bug reports, scripts and other tools' recipes, as a playbook and a topology. Nothing that is read is run."""
