"""Planning, compiling and running a sweep. It is imported only when a sweep is run or planned."""
