"""Other programs' data to recordings: tables, HDF5 files and ROS 2 bags."""
