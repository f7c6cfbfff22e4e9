#![no_main]

midge_fuzz::target!(API);
