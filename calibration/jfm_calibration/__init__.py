"""Bus set-up, tensioning, glove zeroing and excitation."""
