// SPDX-License-Identifier: MIT OR Apache-2.0
//
// C++17 wrappers of sinter.h, which documents what each call does.
//
// Objects    Each owns a handle, releases it when it is destroyed, and can be moved. Any order of destruction works.
// Errors     A call that can fail returns a Result. Test it, or take its value(). Nothing else throws,
//            but for std::bad_alloc.
// Options    A call's last parameter takes a label, or its whole descriptor from sinter.h. The wrapper sets
//            struct_size, and the fields that the other parameters stand for.
// Lifetimes  A Write, an Argument, an Inline, a Binding and Options own a copy of the values and names that they are
//            made from, and a result keeps its run's memory alive. So all of them can be stored. A Span of a named
//            container, or of a pointer and a count, is a view of your memory.
// C          Objects convert to their handles, and check() makes a Result of a status, so every C function is at hand.
// Vulkan     sinter::vulkan runs sinter on your own device. It needs none of Vulkan's headers.
#ifndef SINTER_HPP
#define SINTER_HPP

#if __cplusplus < 201703L && (!defined(_MSVC_LANG) || _MSVC_LANG < 201703L)
#error "sinter.hpp needs C++17 or later. sinter.h works with C++11."
#endif

#include "sinter/objects.hpp"
#include "sinter/vulkan.hpp"

#endif
