"""What kine fits: averaged visibilities, closure quantities and gains."""
