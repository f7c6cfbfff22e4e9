//! Lines as nats-server spells them, round trips, splits and garbage.
