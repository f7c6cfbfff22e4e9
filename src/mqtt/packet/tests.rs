//! The codec, against itself and against the `mqtt-proto` crate's.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::properties::{USER, Value, put};
use super::write::{Flags, Head};
use super::*;

/// Bytes that are often lengths, identifiers and flags that make sense.
fn plausible_bytes() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![4 => Just(0_u8), 4 => 0..4_u8, 2 => 0..0x30_u8, 1 => any::<u8>()];
    prop::collection::vec(byte, 0..24)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_bytes_cause_a_panic(body in plausible_bytes()) {
        for version in [Version::V3, Version::V5] {
            let parsed = (0..=u8::MAX).map(|first| Frame { first, body: &body }.parse(version));
            let mut faults = parsed.filter_map(Result::err).chain(Connect::parse(version, &body).err());
            prop_assert!(faults.all(|fault| fault.reason.is_failure()));
        }
        if let Ok(Split::Needs(length)) = split(&body, 1000) {
            prop_assert!(length > body.len() && length <= 1000);
        }
    }

    #[test]
    fn a_publish_is_read_as_it_was_written(
        topic in "[a-z/]{1,130}",
        (qos, packet_id, retain, is_duplicate) in (0..3_u8, 1_u16.., any::<bool>(), any::<bool>()),
        value in prop::option::of("[a-zé]{0,130}"),
        payload_len in prop_oneof![0..200_usize, 16_200..16_400_usize],
    ) {
        let (qos, payload) = (Qos::try_from(qos).unwrap(), vec![7; payload_len]);
        let (mut list, mut packet) = (Vec::new(), Vec::new());
        value.iter().for_each(|value| put(&mut list, USER, Value::Pair("name", value)));
        let version = if value.is_some() { Version::V5 } else { Version::V3 };
        let (flags, properties) = (Flags { qos, packet_id, is_duplicate, retain }, value.as_ref().map(|_| &list[..]));
        let head = Head { topic: topic.as_bytes(), flags, properties, payload_len };
        head.write(usize::MAX, &mut packet).unwrap();
        packet.extend(&payload);

        let length = packet.len();
        prop_assert!(head.write(length, &mut Vec::new()).is_some());
        prop_assert!(head.write(length - 1, &mut Vec::new()).is_none());
        prop_assert_eq!(split(&packet, length - 1), Err(TOO_LARGE));
        for cut in [0, 1, 2, 3, length - 1] {
            let is_awaited = matches!(split(&packet[..cut], length), Ok(Split::Needs(it)) if it > cut && it <= length);
            prop_assert!(is_awaited);
        }
        let Ok(Split::Whole(frame, [])) = split(&packet, length) else { panic!("it is whole") };
        let packet_id = if qos == Qos::AtMostOnce { 0 } else { packet_id };
        let (topic, properties) = (topic.as_bytes(), Properties(&list));
        let expected = Publish { topic, qos, retain, packet_id, properties, payload: &payload };
        prop_assert_eq!(frame.parse(version), Ok(Packet::Publish(expected)));

        let theirs = match version {
            Version::V3 => mqtt_proto::v3::Packet::decode(&packet).unwrap().unwrap().encode().unwrap(),
            Version::V5 => mqtt_proto::v5::Packet::decode(&packet).unwrap().unwrap().encode().unwrap(),
        };
        prop_assert_eq!(theirs.as_ref(), &packet[..]);
    }
}
