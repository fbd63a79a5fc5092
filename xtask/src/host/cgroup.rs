//! The memory that Linux leaves to this process: the machine's, or less in a container.

use camino::Utf8Path;

/// `root` is `/`, but in tests.
pub fn available_memory(root: &Utf8Path) -> Option<u64> {
    let read = |path: &Utf8Path| std::fs::read_to_string(path).ok();
    let field = |path: &Utf8Path, key: &str| -> Option<u64> {
        let text = read(path)?;
        let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
        rest.split_whitespace().next()?.parse().ok()
    };
    let machine = field(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let mut amounts = Vec::from_iter(machine);
    for line in read(&root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        // Cached files give way to a process, so only what processes hold counts as used.
        let (mount, group, limit, used) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => ("sys/fs/cgroup", group, "memory.max", "anon "),
            [_, "memory", group] => {
                ("sys/fs/cgroup/memory", group, "memory.limit_in_bytes", "total_rss ")
            }
            _ => continue,
        };
        // Every group above ours limits us too, and a container sees its own as the top one.
        for group in Utf8Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(group);
            let used = field(&folder.join("memory.stat"), used).unwrap_or(0);
            amounts.extend(field(&folder.join(limit), "").map(|limit| limit.saturating_sub(used)));
        }
    }
    amounts.into_iter().min()
}

#[cfg(test)]
mod tests {
    use crate::host::files::Scratch;

    #[test]
    fn the_tightest_limit_counts() {
        let (root, sh) = (Scratch::new().unwrap(), xshell::Shell::new().unwrap());
        let with = |file: &str, text: &str| {
            sh.write_file(root.path.join(file), text).unwrap();
            super::available_memory(&root.path)
        };
        assert_eq!(with("proc/self/cgroup", "4:memory:/docker/1\n0::/jobs/this\n"), None);
        assert_eq!(with("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:   9 kB\n"), Some(9216));
        assert_eq!(with("sys/fs/cgroup/jobs/this/memory.max", "max\n"), Some(9216));
        assert_eq!(with("sys/fs/cgroup/jobs/memory.max", "8000\n"), Some(8000));
        assert_eq!(with("sys/fs/cgroup/jobs/memory.stat", "anon 500\nfile 7000\n"), Some(7500));
        assert_eq!(with("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n"), Some(4096));
    }
}
