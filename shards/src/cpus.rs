//! Which CPU each shard runs on, and how other threads make way for it there.

use std::{io, thread};

use libc::c_ulong;

const WORD_BITS: usize = c_ulong::BITS as usize;
/// Far more than any kernel is built for. It only bounds the size of a mask.
const CPUS_MAX: usize = 1 << 20;
const HELPER_NICENESS: i32 = 5;
/// Just above the longest that Linux gives by default.
const HELPER_SLICE_NANOS: u64 = 4_000_000;

#[derive(Debug, thiserror::Error)]
pub enum CpuError {
    #[error("at least one shard is needed")]
    NoShards,
    #[error("the list of CPUs is empty")]
    NoCpus,
    #[error("CPU {cpu} is not available to this process, which may use {}", ranges(allowed))]
    NotAllowed { cpu: usize, allowed: Vec<usize> },
    #[error("cannot tell which CPUs this process may use: {0}")]
    Unknown(#[from] io::Error),
}

/// The CPU for each shard. Call it from a thread that is not pinned: masks belong to threads.
pub fn plan(count: Option<usize>, cpus: Option<&[usize]>) -> Result<Vec<usize>, CpuError> {
    // std takes the tightest quota of the cgroup and its ancestors, v1 or v2, and rounds it down.
    // That suits us, since a throttled shard stalls the others.
    let quota = thread::available_parallelism()?.get();
    assign(count, cpus, &allowed()?, quota)
}

pub fn confine_current_thread(cpus: &[usize]) -> io::Result<()> {
    if cpus.iter().any(|&cpu| cpu >= CPUS_MAX) {
        return Err(io::Error::from_raw_os_error(libc::EINVAL));
    }
    let mask = mask_of(cpus);
    // SAFETY: The kernel reads no more than the given size, which is that of `mask`.
    match unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// For a thread whose work may be long, and can wait. It gets the smaller share of a CPU that a shard
/// wants too. From Linux 6.12 a shard that wakes also takes the CPU at once, as its slice is the shorter.
pub fn give_way_to_shards() {
    // SAFETY: It takes no pointer. On Linux it affects this thread alone, and returns its new niceness.
    let niceness = unsafe { libc::nice(HELPER_NICENESS) };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: niceness,
        sched_priority: 0,
        sched_runtime: HELPER_SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: The kernel reads `size` bytes of it. If this fails a shard only waits longer.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

fn assign(
    count: Option<usize>,
    cpus: Option<&[usize]>,
    allowed: &[usize],
    quota: usize,
) -> Result<Vec<usize>, CpuError> {
    let pool = cpus.unwrap_or(allowed);
    if pool.is_empty() {
        return Err(CpuError::NoCpus);
    }
    if let Some(&cpu) = pool.iter().find(|cpu| !allowed.contains(cpu)) {
        return Err(CpuError::NotAllowed { cpu, allowed: allowed.to_vec() });
    }
    let count = match (count, cpus) {
        (Some(0), _) => return Err(CpuError::NoShards),
        (Some(count), _) => count,
        (None, Some(cpus)) => cpus.len(),
        (None, None) => allowed.len().min(quota),
    };
    Ok(pool.iter().copied().cycle().take(count).collect())
}

/// The calling thread's affinity mask, in ascending order.
pub fn allowed() -> io::Result<Vec<usize>> {
    // `cpu_set_t` stops at 1,024 CPUs, and the kernel refuses a mask smaller than its own.
    let mut mask: Vec<c_ulong> = vec![0; 1024 / WORD_BITS];
    loop {
        let size = size_of_val(&*mask);
        // SAFETY: The kernel writes no more than `size` bytes, which is the size of `mask`.
        if unsafe { libc::sched_getaffinity(0, size, mask.as_mut_ptr().cast()) } == 0 {
            return Ok(cpus_in(&mask));
        }
        let error = io::Error::last_os_error();
        if error.raw_os_error() != Some(libc::EINVAL) || mask.len() * WORD_BITS >= CPUS_MAX {
            return Err(error);
        }
        mask.resize(mask.len() * 2, 0);
    }
}

fn mask_of(cpus: &[usize]) -> Vec<c_ulong> {
    let mut mask = vec![0; cpus.iter().max().unwrap_or(&0) / WORD_BITS + 1];
    cpus.iter().for_each(|cpu| mask[cpu / WORD_BITS] |= 1 << (cpu % WORD_BITS));
    mask
}

fn cpus_in(mask: &[c_ulong]) -> Vec<usize> {
    (0..mask.len() * WORD_BITS)
        .filter(|cpu| (mask[cpu / WORD_BITS] >> (cpu % WORD_BITS)) & 1 == 1)
        .collect()
}

/// Ascending CPUs as the config and `taskset` write them: `0-3,8`.
pub fn ranges(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|left, right| left + 1 == *right).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWED: &[usize] = &[0, 1, 2, 8, 2000];

    #[test]
    fn shards_take_cpus_in_order_and_wrap_round() {
        let check = |count, cpus: Option<&[usize]>, quota, expected: &[usize]| {
            assert_eq!(assign(count, cpus, ALLOWED, quota).unwrap(), expected);
        };
        check(None, None, 64, ALLOWED);
        check(None, None, 2, &[0, 1]);
        check(Some(3), None, 1, &[0, 1, 2]);
        check(Some(7), None, 64, &[0, 1, 2, 8, 2000, 0, 1]);
        check(None, Some(&[2000, 1]), 1, &[2000, 1]);
        check(Some(1), Some(&[8, 1]), 64, &[8]);
        check(Some(3), Some(&[8, 1]), 64, &[8, 1, 8]);
    }

    #[test]
    fn impossible_plans_name_their_cause() {
        let outside = "CPU 3 is not available to this process, which may use 0-2,8,2000";
        for (count, cpus, expected) in [
            (Some(0), None, "at least one shard is needed"),
            (None, Some(&[][..]), "the list of CPUs is empty"),
            (None, Some(&[3]), outside),
            (Some(1), Some(&[0, 3]), outside),
        ] {
            assert_eq!(assign(count, cpus, ALLOWED, 64).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn masks_reach_past_1024_cpus() {
        for cpu in [0, 63, 64, 1023, 1024, 8191] {
            assert_eq!(cpus_in(&mask_of(&[cpu])), [cpu]);
        }
    }

    #[test]
    fn a_pinned_thread_may_use_that_cpu_alone() {
        let cpu = *allowed().unwrap().last().unwrap();
        let pinned = thread::spawn(move || {
            assert!(confine_current_thread(&[CPUS_MAX - 1]).is_err());
            assert!(confine_current_thread(&[usize::MAX]).is_err());
            confine_current_thread(&[cpu]).unwrap();
            plan(None, None).unwrap()
        });
        assert_eq!(pinned.join().unwrap(), [cpu]);
    }
}
