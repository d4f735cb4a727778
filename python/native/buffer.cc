#include "millrace/buffer.h"

#include <array>
#include <new>

#include "python/native/calls.h"

namespace millrace::python {
namespace {

// For less, getting the GIL back can take far longer than the copy.
constexpr size_t kWorthUnlocking = size_t{1} << 20;

int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  if (!nb::inst_ready(self))
    return PyBuffer_FillInfo(view, self, nullptr, 0, /*readonly=*/1, flags);
  const Buffer& buffer = *nb::inst_ptr<Buffer>(self);
  try {
    std::optional<Unlocked> unlocked;
    if (buffer.size() >= kWorthUnlocking) unlocked.emplace();
    const std::string_view bytes = buffer.bytes();
    unlocked.reset();
    return PyBuffer_FillInfo(view, self, const_cast<char*>(bytes.data()), std::ssize(bytes),
                             /*readonly=*/1, flags);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
    return -1;
  }
}

nb::bytes ToBytes(const Buffer& buffer) {
  PyObject* const bytes =
      PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(buffer.size()));
  if (bytes == nullptr) throw nb::python_error();
  std::optional<Unlocked> unlocked;
  if (buffer.size() >= kWorthUnlocking) unlocked.emplace();
  buffer.CopyTo(PyBytes_AsString(bytes));
  return nb::steal<nb::bytes>(bytes);
}

nb::object MemoryView(nb::handle self) {
  return nb::handle(reinterpret_cast<PyObject*>(&PyMemoryView_Type))(self);
}

size_t CopyInto(const std::vector<Buffer>& buffers, nb::handle destination) {
  const Memory memory(destination, /*writable=*/true);
  size_t size = 0;
  for (const Buffer& buffer : buffers) size += buffer.size();
  if (size > memory.bytes().size()) {
    throw nb::value_error(("the batch has " + std::to_string(size) +
                           " bytes, and the buffer only " + std::to_string(memory.bytes().size()))
                              .c_str());
  }
  const Unlocked unlocked;
  for (char* at = memory.bytes().data(); const Buffer& buffer : buffers) {
    buffer.CopyTo(at);
    at += buffer.size();
  }
  return size;
}

}  // namespace

void BindBuffer(nb::module_& module) {
  static std::array<PyType_Slot, 2> slots = {
      {{Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)}, {}}};
  nb::class_<Buffer>(
      module, "Buffer", nb::type_slots(slots.data()),
      "Read-only bytes, still where the targets put them, for as long as anything refers to "
      "them.\n\n"
      "Whatever takes a bytes-like object takes it with no copy. One that is kept may hold on to\n"
      "a few MiB that arrived with it: to keep many, keep bytes(buffer).")
      .def(
          "__init__",
          [](Buffer* self, nb::handle contents) {
            const Memory memory(contents, /*writable=*/false);
            new (self) Buffer(Buffer::CopyOf({memory.bytes().data(), memory.bytes().size()}));
          },
          "A copy of a bytes-like object.")
      .def("__len__", &Buffer::size)
      .def_prop_ro("nbytes", &Buffer::size, "Its length.")
      .def("__bytes__", ToBytes)
      .def("tobytes", ToBytes, "A copy, as bytes.")
      .def("__getitem__",
           [](nb::handle self, nb::handle key) -> nb::object { return MemoryView(self)[key]; })
      .def(
          "__eq__",
          [](nb::handle self, nb::handle other) -> nb::object {
            if (PyObject_CheckBuffer(other.ptr()) == 0) return nb::borrow(Py_NotImplemented);
            return MemoryView(self).attr("__eq__")(other);
          },
          nb::arg().none())
      .def("__hash__", [](const Buffer& self) { return nb::hash(ToBytes(self)); })
      .def("__reduce__",
           [](const Buffer& self) {
             return nb::make_tuple(nb::type<Buffer>(), nb::make_tuple(ToBytes(self)));
           })
      .def("__repr__", [](const Buffer& self) {
        return "<millrace.Buffer of " + std::to_string(self.size()) + " bytes>";
      });
  module.def("copy_into", CopyInto);
}

}  // namespace millrace::python
