use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::mqtt::packet::Properties;

const NAME: &str = "(Nmqtt-(Pub|Reply|Kept-a)|[Nn]ats-(Rollup|Request-Info))?[a:=% \r\né]{0,2}";
const VALUE: &str = "[a:=%20 \t\r\n\u{a0}]{0,4}";

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn properties_come_back_unchanged_and_never_speak_for_the_server(
        pairs in prop::collection::vec((NAME, VALUE), 0..4),
        correlation: Vec<u8>,
        content_type in VALUE,
        expiry: u32,
    ) {
        let mut list = Vec::new();
        put(&mut list, properties::RESPONSE_TOPIC, Value::Bytes(b"back/here"));
        put(&mut list, properties::MESSAGE_EXPIRY, Value::Number(expiry));
        put(&mut list, properties::CORRELATION_DATA, Value::Bytes(&correlation));
        put(&mut list, properties::CONTENT_TYPE, Value::Bytes(content_type.as_bytes()));
        for (name, value) in &pairs {
            put(&mut list, properties::USER, Value::Pair(name, value));
        }
        let (qos, properties, mut body) = (Qos::AtLeastOnce, Properties(&list), Vec::new());
        let publish =
            Publish { topic: b"a", qos, retain: false, packet_id: 1, properties, payload: b"hi" };
        let headers_len = write_body(&publish, 0, &mut body);
        let live = Message { reply: b"back.here", body: &body, headers_len, ..Message::default() };
        let line_ends = body.iter().filter(|&&byte| matches!(byte, b'\r' | b'\n')).count();
        prop_assert_eq!(line_ends, 2 * (6 + pairs.len()));
        prop_assert!(headers::without(&live, headers::REQUEST_INFO, &mut Vec::new()).is_none());

        let (mut shelf, mut room) = Default::default();
        let shelved = shelve(&live, &mut shelf);
        prop_assert!(headers::fields(&shelved).all(|(name, _)| !starts_with(name, OBEYED)));
        prop_assert_eq!(unshelve(&shelved, &mut room), live);

        let (marks, mut back) = (Marks::of(&live), Vec::new());
        prop_assert_eq!((marks.qos, marks.retain), (qos, false));
        write_properties(&live, marks, Timestamp::UNIX_EPOCH, &mut back);
        prop_assert_eq!(back, list);
    }
}
