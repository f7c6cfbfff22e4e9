#[derive(Debug)]
pub struct Permissions {}
