#![no_main]

midge_fuzz::target!(CLIENT);
