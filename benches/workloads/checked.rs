//! Loops in the shapes that safe languages emit: each access has a bounds check, and lengths and bases
//! are fields in memory. The argument, from 0 to 7, picks one; the program prints a checksum.
//! `checked.c` is the same program, spelled out.
#![no_std]
#![no_main]

use core::ffi::{c_char, c_int};

#[link(name = "c")]
unsafe extern "C" {
    fn abort() -> !;
    fn atoi(text: *const c_char) -> c_int;
    fn malloc(size: usize) -> *mut u8;
    fn printf(format: *const c_char, ...) -> c_int;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe { abort() }
}

/// `core` names it, though nothing unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

struct Arrays {
    n: usize,
    a: &'static mut [i32],
    b: &'static mut [i32],
    c: &'static mut [i32],
    p: &'static mut [u8],
    q: &'static mut [u8],
    x: &'static mut [f32],
    y: &'static mut [f32],
    u: &'static mut [f64],
    v: &'static mut [f64],
}

fn dot(s: &mut Arrays, k: i32) -> u64 {
    let mut total = k;
    for i in 0..s.n {
        total = total.wrapping_add(s.a[i].wrapping_mul(s.b[i]));
    }
    total as u64
}

fn add(s: &mut Arrays, k: i32) -> u64 {
    for i in 0..s.n {
        s.c[i] = s.a[i].wrapping_add(s.b[i]).wrapping_add(k);
    }
    0
}

fn saxpy(s: &mut Arrays, k: i32) -> u64 {
    let factor = if k & 1 == 1 { 0.5 } else { -0.5 };
    for i in 0..s.y.len() {
        s.y[i] += factor * s.x[i];
    }
    0
}

fn brighten(s: &mut Arrays, k: i32) -> u64 {
    for i in 0..s.p.len() {
        let level = s.p[i] as u32 + k as u8 as u32;
        s.q[i] = if level > 255 { 255 } else { level as u8 };
    }
    0
}

fn count(s: &mut Arrays, k: i32) -> u64 {
    let mut found = 0;
    for i in 0..s.n {
        if s.p[i] == k as u8 {
            found += 1;
        }
    }
    found
}

fn smooth(s: &mut Arrays, k: i32) -> u64 {
    let weight = k as f64;
    for i in 1..s.n - 1 {
        s.v[i] = (s.u[i - 1] + s.u[i] + s.u[i + 1]) * weight;
    }
    0
}

fn reverse(s: &mut Arrays, k: i32) -> u64 {
    for i in 0..s.n {
        s.c[i] = s.a[s.n - 1 - i] ^ k;
    }
    0
}

fn histogram(s: &mut Arrays, _: i32) -> u64 {
    for i in 0..s.n {
        let bin = s.p[i] as usize;
        s.c[bin] = s.c[bin].wrapping_add(1);
    }
    0
}

static KERNELS: [fn(&mut Arrays, i32) -> u64; 8] = [dot, add, saxpy, brighten, count, smooth, reverse, histogram];

fn noise<T>(n: usize, mut seed: u32, element: fn(u32) -> T) -> &'static mut [T] {
    let start = unsafe { malloc(n * size_of::<T>()) }.cast::<T>();
    for i in 0..n {
        seed = seed.wrapping_mul(1664525).wrapping_add(1013904223);
        unsafe { start.add(i).write(element(seed)) };
    }
    unsafe { core::slice::from_raw_parts_mut(start, n) }
}

#[unsafe(no_mangle)]
extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    let kernel = KERNELS[unsafe { atoi(*argv.add(1)) } as usize];
    let n = 2001 + argc as usize;
    let mut s = Arrays {
        n,
        a: noise(n, 1, |seed| seed as i32),
        b: noise(n, 2, |seed| seed as i32),
        c: noise(n, 3, |seed| seed as i32),
        p: noise(n, 4, |seed| (seed >> 24) as u8),
        q: noise(n, 5, |seed| (seed >> 24) as u8),
        x: noise(n, 6, |seed| (seed >> 24) as f32),
        y: noise(n, 7, |seed| (seed >> 24) as f32),
        u: noise(n, 8, |seed| (seed >> 24) as f64),
        v: noise(n, 9, |seed| (seed >> 24) as f64),
    };
    let mut hash = 0u64;
    for round in 0..20000 {
        hash = hash.wrapping_mul(31).wrapping_add(kernel(&mut s, round));
    }
    for i in 0..n {
        for word in [s.c[i] as u64, s.q[i] as u64, s.y[i].to_bits() as u64, s.v[i].to_bits()] {
            hash = (hash ^ word).wrapping_mul(0x100000001b3);
        }
    }
    unsafe { printf(c"%lx\n".as_ptr(), hash) };
    0
}
