#pragma once

/// Puts the file at `path` into the library, between the symbols `nameBegin` and `nameEnd`.
#define MNEME_EMBED(name, path)                                                                    \
  __asm__(".pushsection .rodata\n.balign 16\n" #name "Begin:\n.incbin \"" path "\"\n" #name        \
          "End:\n.popsection");                                                                    \
  extern "C" __attribute__((visibility("hidden"))) const char name##Begin[], name##End[];
