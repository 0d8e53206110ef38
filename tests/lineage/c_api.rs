//! The C functions' conventions for lists and text.

use std::ptr::{null, null_mut};

use sinter::ffi::*;

#[test]
fn lists_and_text_come_with_their_sizes() {
    let (mut pool, mut buffer, mut graph, mut plan) = Default::default();
    let (mut slot, mut device, mut count, mut steps) = (9, 9, 9, [9; 3]);
    let desc =
        sinter_buffer_desc { struct_size: size_of::<sinter_buffer_desc>() as u32, size: 8, ..Default::default() };
    // SAFETY: every pointer is NULL, or to as much as its capacity says.
    unsafe {
        assert_eq!(sinter_pool_create(null(), &mut pool), SINTER_OK);
        assert_eq!(sinter_buffer_create(pool, &desc, &mut buffer), SINTER_OK);
        assert_eq!(sinter_graph_create(pool, null(), &mut graph), SINTER_OK);
        let [low, high] = [0, 4].map(|offset| sinter_range { buffer, offset, size: 4 });
        assert_eq!(sinter_graph_fill(graph, low, 1), SINTER_OK);
        assert_eq!(sinter_graph_copy(graph, high, low), SINTER_OK);
        assert_eq!(sinter_graph_read(graph, low, &mut slot), SINTER_OK);
        assert_eq!(sinter_plan_create(graph, null(), &mut plan), SINTER_OK);

        let out = steps.as_mut_ptr();
        assert_eq!(sinter_plan_get_launch(plan, 9, &mut device, out, 3, &mut count), SINTER_ERROR_ARGUMENT);
        assert_eq!(sinter_plan_get_range_lineage(plan, high, out, 1, &mut count), SINTER_ERROR_RANGE);
        assert_eq!((device, count, steps), (9, 9, [9; 3]));
        assert_eq!(sinter_plan_get_launch(plan, 0, &mut device, null_mut(), 0, &mut count), SINTER_OK);
        assert!((device as usize) < sinter::Pool::new(None).unwrap().devices().len() && count == 1);
        assert_eq!(sinter_plan_get_slot_lineage(plan, slot, steps.as_mut_ptr(), 3, &mut count), SINTER_OK);
        assert_eq!(steps[..count], [0, 2]);
        assert_eq!(sinter_plan_get_launch_lineage(plan, 1, steps.as_mut_ptr(), 3, &mut count), SINTER_OK);
        assert_eq!(steps[..count], [0, 1]);

        assert_eq!(sinter_plan_explain(plan, 4, null_mut(), 0, &mut count), SINTER_ERROR_ARGUMENT);
        for (format, start) in [
            (SINTER_EXPLAIN_TEXT, "plan"),
            (SINTER_EXPLAIN_JSON, "{"),
            (SINTER_EXPLAIN_DOT, "digraph"),
            (SINTER_EXPLAIN_HTML, "<!DOCTYPE"),
        ] {
            assert_eq!(sinter_plan_explain(plan, format, null_mut(), 0, &mut count), SINTER_OK);
            let mut text = vec![1u8; count];
            assert_eq!(
                sinter_plan_explain(plan, format, text.as_mut_ptr().cast(), count - 1, &mut count),
                SINTER_ERROR_RANGE
            );
            assert_eq!(sinter_plan_explain(plan, format, text.as_mut_ptr().cast(), count, &mut count), SINTER_OK);
            assert!(text.starts_with(start.as_bytes()) && text.ends_with(b"\n\0"));
        }
    }
    let released = [
        sinter_plan_release(plan),
        sinter_graph_release(graph),
        sinter_buffer_release(buffer),
        sinter_pool_release(pool),
    ];
    assert_eq!(released, [SINTER_OK; 4]);
}
