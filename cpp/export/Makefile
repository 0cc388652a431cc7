NVCC ?= nvcc
OPTIMISE ?= -O1
SOURCES := $(wildcard src/*/*.cpp)

# Fusing multiplications with additions would change the errors that are compared.
ifneq ($(wildcard kernel.cubin),)
replay: $(SOURCES)
	$(NVCC) -std=c++20 $(OPTIMISE) -Xcompiler -ffp-contract=off -cudart none -Isrc $^ -lcuda -o $@
else
replay: $(SOURCES)
	$(CXX) -std=c++20 $(OPTIMISE) -ffp-contract=off -Isrc $^ -ldl -o $@
endif

.PHONY: check
check: replay
	./replay
