//! How servers find each other, and whom they leave out.

use crate::support::cluster::Cluster;

#[test]
fn servers_notice_each_other_come_and_go() {
    let mut cluster = Cluster::start(3, "");
    cluster[0].expect_log(r#"JetStream peer "s2" is online"#);
    cluster.kill(2);
    cluster[0].expect_log(r#"JetStream peer "s2" is offline"#);
    cluster.freeze(1);
    cluster[0].expect_log(r#"JetStream peer "s1" is offline"#);
    cluster.thaw(1);
    cluster.restart(2);
    cluster[2].expect_log(r#"JetStream peer "s1" is online"#);
}
