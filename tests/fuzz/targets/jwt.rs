#![no_main]

midge_fuzz::target!(JWT);
