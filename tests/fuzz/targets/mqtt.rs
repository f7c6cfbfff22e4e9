#![no_main]

midge_fuzz::target!(MQTT);
