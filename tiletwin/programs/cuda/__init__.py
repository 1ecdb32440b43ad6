"""CUDA C++ programs: build them, start them beside a stand-in runtime, and answer their calls."""
