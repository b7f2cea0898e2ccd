//! The `bpf()` commands that aya does not offer on their own.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_map_type, bpf_prog_type};
use aya_obj::{Function, Program};
use profiler_common::settings::CALIBRATION_MARK;

fn call(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<RawFd> {
    // SAFETY: zero is valid for every field of this C union.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attr);
    // SAFETY: the size is that of `attr`, and callers keep what it points to alive.
    let result = unsafe {
        let (attr, size) = (&raw mut attr, size_of::<bpf_attr>());
        libc::syscall(libc::SYS_bpf, command as libc::c_long, attr, size, CALIBRATION_MARK)
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the commands that come here return a new descriptor.
    call(command, fill).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn number(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd() as u32
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_BTF_LOAD, |attr| {
        attr.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attr.__bindgen_anon_7.btf_size = btf.len() as u32;
    })
}

#[derive(Clone, Copy)]
pub enum ProgramKind {
    PerfEvent,
    RawTracepoint,
    Tracepoint,
    /// A uprobe or a kprobe.
    Probe,
    /// With the BTF ID of the kernel function that declares the iterator.
    Iterator(u32),
}

/// Loads a program. The verifier writes its statistics, and any complaint, to `log`.
pub fn load_program(
    (program, function): (&Program, &Function),
    kind: ProgramKind,
    btf: BorrowedFd,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    const LOG_STATISTICS: u32 = 4;
    let (functions, lines) =
        (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
    open(bpf_cmd::BPF_PROG_LOAD, |attr| {
        // SAFETY: every field of this variant is a number.
        let load = unsafe { &mut attr.__bindgen_anon_3 };
        load.prog_type = match kind {
            ProgramKind::PerfEvent => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
            ProgramKind::RawTracepoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
            ProgramKind::Tracepoint => bpf_prog_type::BPF_PROG_TYPE_TRACEPOINT,
            ProgramKind::Probe => bpf_prog_type::BPF_PROG_TYPE_KPROBE,
            ProgramKind::Iterator(id) => {
                load.attach_btf_id = id;
                load.expected_attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
                bpf_prog_type::BPF_PROG_TYPE_TRACING
            }
        } as u32;
        for (to, from) in load.prog_name[..15].iter_mut().zip(function.name.bytes()) {
            *to = from as _;
        }
        load.insns = function.instructions.as_ptr() as u64;
        load.insn_cnt = function.instructions.len() as u32;
        load.license = program.license.as_ptr() as u64;
        load.prog_btf_fd = number(btf);
        load.func_info = functions.as_ptr() as u64;
        load.func_info_cnt = function.func_info.len() as u32;
        load.func_info_rec_size = function.func_info_rec_size as u32;
        load.line_info = lines.as_ptr() as u64;
        load.line_info_cnt = function.line_info.len() as u32;
        load.line_info_rec_size = function.line_info_rec_size as u32;
        load.log_level = LOG_STATISTICS;
        load.log_buf = log.as_mut_ptr() as u64;
        load.log_size = log.len() as u32;
    })
}

/// Runs a raw tracepoint program once, inside this very system call.
pub fn run_once(program: BorrowedFd) -> io::Result<()> {
    call(bpf_cmd::BPF_PROG_TEST_RUN, |attr| attr.test.prog_fd = number(program)).map(drop)
}

pub fn attach_raw_tracepoint(program: BorrowedFd, name: &std::ffi::CStr) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attr| {
        attr.raw_tracepoint.name = name.as_ptr() as u64;
        attr.raw_tracepoint.prog_fd = number(program);
    })
}

/// Ties an iterator program to the map whose elements it visits.
pub fn link_iterator(program: BorrowedFd, map: BorrowedFd) -> io::Result<OwnedFd> {
    let target = number(map);
    open(bpf_cmd::BPF_LINK_CREATE, |attr| {
        attr.link_create.__bindgen_anon_1.prog_fd = number(program);
        attr.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
        attr.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info = &raw const target as u64;
        attr.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info_len = size_of::<u32>() as u32;
    })
}

/// A file whose content is the output of one run of an iterator.
pub fn start_iterator(link: BorrowedFd) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_ITER_CREATE, |attr| attr.iter_create.link_fd = number(link))
}

/// An array of one value of this size, which can be mapped.
pub fn create_value(bytes: u32) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_MAP_CREATE, |attr| {
        // SAFETY: every field of this variant is a number.
        let create = unsafe { &mut attr.__bindgen_anon_1 };
        create.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
        (create.key_size, create.value_size, create.max_entries) = (4, bytes, 1);
        create.map_flags = aya_obj::generated::BPF_F_MMAPABLE;
    })
}

/// An array with room for `count` maps like `inner`.
pub fn create_array_of(inner: BorrowedFd, count: u32) -> io::Result<OwnedFd> {
    open(bpf_cmd::BPF_MAP_CREATE, |attr| {
        // SAFETY: every field of this variant is a number.
        let create = unsafe { &mut attr.__bindgen_anon_1 };
        create.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS as u32;
        (create.key_size, create.value_size, create.max_entries) = (4, 4, count);
        create.inner_map_fd = number(inner);
    })
}

/// Sets an element of an array. `value` must have the size of its values.
pub fn set(map: BorrowedFd, index: u32, value: &[u8]) -> io::Result<()> {
    call(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attr| {
        attr.__bindgen_anon_2.map_fd = number(map);
        attr.__bindgen_anon_2.key = &raw const index as u64;
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
    })
    .map(drop)
}

/// Makes a map constant, which lets the verifier use its values.
pub fn freeze(map: BorrowedFd) -> io::Result<()> {
    call(bpf_cmd::BPF_MAP_FREEZE, |attr| attr.__bindgen_anon_2.map_fd = number(map)).map(drop)
}

pub fn program_id(program: BorrowedFd) -> io::Result<u32> {
    let mut type_and_id = [0u32; 2];
    call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attr| {
        attr.info.bpf_fd = number(program);
        attr.info.info_len = size_of_val(&type_and_id) as u32;
        attr.info.info = type_and_id.as_mut_ptr() as u64;
    })?;
    Ok(type_and_id[1])
}
