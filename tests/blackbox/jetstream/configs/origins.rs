use super::streams::compare_beside;

/// The streams that are there already.
const OTHERS: [(&str, &str); 4] = [
    ("O", r#""subjects":["o.>"],"allow_direct":true,"max_msg_size":100"#),
    ("P", r#""subjects":["p.>"]"#),
    ("FROM_S0", r#""subjects":["from"],"sources":[{"name":"S0"}]"#),
    ("OF_S1", r#""mirror":{"name":"S1"}"#),
];

#[test]
fn cycles_are_refused() {
    let table = r#"
        => "sources":[{"name":"FROM_S0"}]
        "mirror":{"name":"OF_S1"}
        "mirror":{"name":"S2"}
        "sources":[{"name":"S3"}]
        "subjects":["x.>"],"sources":[{"name":"S4","filter_subject":"x.a"}]
        "subjects":["x.>"],"sources":[{"name":"S5","filter_subject":"y"}]
        "mirror":{"name":"S6","external":{"api":"$JS.far.API"}}
    "#;
    compare_beside(&OTHERS, "", table);
}

#[test]
fn what_a_mirror_may_be() {
    let table = r#"
        "mirror":{"name":"O"}
        "mirror":{"name":"O"},"pedantic":true
        "mirror":{"name":"P"},"mirror_direct":true
        "mirror":{"name":"ABSENT"},"mirror_direct":true,"duplicate_window":1000000000
        "mirror":{"name":"O","opt_start_seq":5,"opt_start_time":"2020-01-01T00:00:00Z"}
        "mirror":{"name":"O"},"max_msg_size":99
        "mirror":{"name":"O"},"max_msg_size":100,"republish":{"src":">","dest":"again.>"}
        "mirror":{}
        "mirror":{"name":"a.b"}
        "mirror":{"name":"O"},"first_seq":2
        "mirror":{"name":"O"},"subjects":["m"]
        "mirror":{"name":"O"},"sources":[{"name":"P"}]
        "mirror":{"name":"O"},"allow_atomic":true
        "mirror":{"name":"O"},"allow_batched":true
        "mirror":{"name":"O"},"allow_msg_counter":true
        "mirror":{"name":"O"},"allow_msg_schedules":true
        "mirror":{"name":"O"},"subject_delete_marker_ttl":1000000000
        "mirror":{"name":"O","filter_subject":"o.a"}
        "mirror":{"name":"O","filter_subject":"o..a"}
        "mirror":{"name":"O","filter_subject":"o.a","subject_transforms":[{"src":"o.b"}]}
        "mirror":{"name":"O","subject_transforms":[{"src":"o.a.*","dest":"x.$1"},{"src":"o.b"}]}
        "mirror":{"name":"O","subject_transforms":[{"src":"o.a.*"},{"src":"o.*.b"}]}
        "mirror":{"name":"O","subject_transforms":[{"src":"o..a"}]}
        ~"mirror":{"name":"O","subject_transforms":[{"src":"o.*","dest":"x.{{nothing(1)}}"}]}
        "mirror":{"name":"O","consumer":{"name":"C","deliver_subject":"to"}}
        "mirror":{"name":"O","consumer":{"name":"C"}}
        "mirror":{"name":"O","consumer":{"name":"C","deliver_subject":"to.*"}}
        "mirror":{"name":"O","opt_start_seq":1,"consumer":{"name":"C","deliver_subject":"to"}}
        "mirror":{"name":"O","external":{"api":"$JS.far.API","deliver":"to"}},"mirror_direct":true
        "mirror":{"name":"O","external":{"api":"$JS.API"}}
        "mirror":{"name":"O","external":{"api":"far.*"}}
        "mirror":{"name":"O","external":{"api":"far","deliver":"to.>"}}
        "mirror":{"name":"O","unknown":1}
        "mirror":{"name":"O"} => "mirror":{"name":"O"},"max_msgs":5 => "subjects":["promoted"]
        "mirror":{"name":"O"} => "mirror":{"name":"P"}
        "mirror":{"name":"O"} => "mirror":{"name":"O","filter_subject":"o.a"}
        "sources":[{"name":"O"}] => "mirror":{"name":"O"}
    "#;
    compare_beside(&OTHERS[..2], "", table);
}

#[test]
fn what_sources_may_be() {
    let table = r#"
        "sources":[{"name":"O"},{"name":"P","opt_start_seq":3}]
        "sources":[{"name":"O"}],"subjects":["own"],"duplicate_window":1000000000,"first_seq":9
        "sources":[{"name":"O"}],"max_msg_size":99
        "sources":[{"name":"O"}],"allow_msg_schedules":true
        "sources":[{"name":"O"}],"subject_delete_marker_ttl":1000000000
        "sources":[{"name":""}]
        "sources":[null]
        "sources":[{"name":"O"},{"name":"O","opt_start_seq":2}]
        "sources":[{"name":"O"},{"name":"O","filter_subject":">"}]
        "sources":[{"name":"O","filter_subject":"o.a"},{"name":"O","filter_subject":"o.*"}]
        "sources":[{"name":"O"},{"name":"O","external":{"api":"far"}}]
        "sources":[{"name":"O","filter_subject":"o..a"}]
        "sources":[{"name":"O","filter_subject":"o.a","subject_transforms":[{"src":"o.b"}]}]
        "sources":[{"name":"O","subject_transforms":[{"src":"o.*"},{"src":"o.a"}]}]
        "sources":[{"name":"O","subject_transforms":[{"src":"o.a.*"},{"src":"o.*.b"}]}]
        "sources":[{"name":"O","subject_transforms":[{"src":">.a"}]}]
        ~"sources":[{"name":"O","subject_transforms":[{"src":"o.*","dest":"x.{{nothing(1)}}"}]}]
        "sources":[{"name":"O","consumer":{"name":"C","deliver_subject":"to"}}]
        "sources":[{"name":"O","consumer":{"name":"a.b","deliver_subject":"to"}}]
        "sources":[{"name":"O","filter_subject":"o.a","consumer":{"name":"C","deliver_subject":"to"}}]
        "sources":[{"name":"O","consumer":{"name":"C","deliver_subject":"to"}},{"name":"O","subject_transforms":[{"src":"o.a"}],"consumer":{"name":"C","deliver_subject":"fro"}}]
        "sources":[{"name":"O"},{"name":"X","external":{"api":"far","deliver":"o"}}]
        "sources":[{"name":"O"},{"name":"X","external":{"api":"far","deliver":"to"}}]
        => "sources":[{"name":"O"}] => "sources":[{"name":"P"},{"name":"O"}] =>
        "mirror":{"name":"O"} => "sources":[{"name":"P"}]
    "#;
    compare_beside(&OTHERS[..2], "", table);
}
