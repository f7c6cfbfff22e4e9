// The unwinder is linked in, or the program would need libgcc_s beside the C library.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "+whole-archive,-bundle")]
unsafe extern "C" {}

fn main() -> std::process::ExitCode {
    midge::run()
}
